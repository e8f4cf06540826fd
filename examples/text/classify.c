/* Says what each argument asks for.

   tfnative compile examples/text/model -o out/intents
   gcc examples/text/classify.c -Iout out/intents.so -Wl,-rpath,out -o classify
   ./classify "Will it rain in Oslo?" */
#include <stdio.h>
#include <string.h>
#include "intents.h"

int main(int argc, char **argv) {
    intents_context *context;
    int status = intents_context_new(&context, NULL);
    for (int k = 1; k < argc && !status; k++) {
        tfn_string sentence = {argv[k], (int64_t)strlen(argv[k])};
        tfn_tensor text = {.data = &sentence, .dtype = TFN_STRING, .rank = 1, .shape = {1}};
        tfn_tensor results[INTENTS_MAIN_OUTPUT_COUNT] = {{0}};
        status = intents_run(context, INTENTS_ENTRY_MAIN, &text, 1, results, INTENTS_MAIN_OUTPUT_COUNT);
        if (!status) {
            const tfn_string *intent = results[INTENTS_MAIN_OUTPUT_INTENT].data;
            const float *probability = results[INTENTS_MAIN_OUTPUT_PROBABILITY].data;
            printf("%-8s %.2f  %s\n", intent->data, *probability, argv[k]);
        }
    }
    if (status) fprintf(stderr, "%s\n", intents_error(context));
    intents_context_free(context);
    return status;
}
