"""Continues a text with the SavedModel that make_model.py writes. It needs `tokenizers`.

generate.py FOLDER "Once upon a time"
"""

import sys

from tokenizers import Tokenizer

import tfnative as tn


def main(folder: str, prompt: str) -> None:
    tokenizer = Tokenizer.from_file(f"{folder}/assets.extra/tokenizer.json")
    with tn.Session(tn.load(folder)) as session:
        found = session.signatures["serving_default"](ids=[tokenizer.encode(prompt).ids])
    print(tokenizer.decode(found["tokens"][0].tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
