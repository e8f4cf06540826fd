"""Exports DistilGPT2 with its whole generate() loop, and its tokenizer, to the folder given.

It needs tensorflow, tf-keras and transformers 4, and downloads the model from huggingface.co.
"""

import os
import sys

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import tensorflow as tf
import transformers

NAME = "distilbert/distilgpt2"
NEW_TOKENS = 32


def export(folder: str) -> None:
    net = transformers.TFAutoModelForCausalLM.from_pretrained(NAME)

    @tf.function(input_signature=[tf.TensorSpec([1, None], tf.int32, "ids")])
    def generate(ids: tf.Tensor) -> dict[str, tf.Tensor]:
        options = {"max_new_tokens": NEW_TOKENS, "pad_token_id": net.config.eos_token_id}
        return {"tokens": net.generate(ids, attention_mask=tf.ones_like(ids), **options)}

    holder = tf.Module()
    holder.weights = list(net.variables)
    tf.saved_model.save(holder, folder, generate.get_concrete_function())
    transformers.AutoTokenizer.from_pretrained(NAME).save_pretrained(f"{folder}/assets.extra")


if __name__ == "__main__":
    export(sys.argv[1])
