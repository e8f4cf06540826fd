/* Runs the calls on standard input, and writes their outcomes to standard output.

   A call is an entry point's number and its inputs. An outcome is a status, and then the outputs,
   or else a message as a tensor of bytes. A tensor is its dtype, rank, sizes and data. Every buffer
   has its exact size, so that valgrind sees any access past its end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "model.h"

static int get(void *data, int64_t bytes) { return !bytes || fread(data, bytes, 1, stdin); }

static void put(const void *data, int64_t bytes) {
    if (bytes) fwrite(data, bytes, 1, stdout);
}

static void get_tensor(tfn_tensor *x) {
    get(&x->dtype, 8);
    get(&x->rank, 8);
    get(x->shape, 8 * x->rank);
    x->data = malloc(tfn_tensor_bytes(x));
    get(x->data, tfn_tensor_bytes(x));
}

static void put_tensor(const tfn_tensor *x) {
    put(&x->dtype, 8);
    put(&x->rank, 8);
    put(x->shape, 8 * x->rank);
    put(x->data, tfn_tensor_bytes(x));
}

static void call(model_context *context, int64_t number) {
    const tfn_entry_info *entry = &model_describe()->entries[number];
    int64_t i, status, m = entry->input_count, n = entry->output_count;
    tfn_tensor *inputs = calloc(m + n + 1, sizeof *inputs), *outputs = inputs + m;
    for (i = 0; i < m; i++) get_tensor(&inputs[i]);
    if (model_output_shapes(context, number, inputs, m, outputs, n) == TFN_OK)
        for (i = 0; i < n; i++)
            if (tfn_tensor_bytes(&outputs[i]) > 0) {
                outputs[i].capacity = tfn_tensor_bytes(&outputs[i]);
                outputs[i].data = malloc(outputs[i].capacity);
            }
    status = model_run(context, number, inputs, m, outputs, n);
    put(&status, 8);
    if (status == TFN_OK) {
        put(&n, 8);
        for (i = 0; i < n; i++) put_tensor(&outputs[i]);
    } else {
        const char *message = model_error(context);
        tfn_tensor text = {(void *)message, TFN_UINT8, 1, {(int64_t)strlen(message)}, 0};
        put_tensor(&text);
    }
    for (i = 0; i < m + n; i++)
        if (i < m || inputs[i].capacity) free(inputs[i].data);
    free(inputs);
}

int main(void) {
#ifdef _WIN32
    _setmode(0, _O_BINARY);
    _setmode(1, _O_BINARY);
#endif
    model_context *context;
    int64_t number;
    int status = model_context_new(&context, NULL);
    if (status != TFN_OK) {
        fprintf(stderr, "%s\n", model_error(NULL));
        return status;
    }
    model_set_threads(context, 2);
    while (get(&number, 8)) call(context, number);
    model_context_free(context);
    return 0;
}
