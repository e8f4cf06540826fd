"""Says what each sentence asks for: python classify.py "Will it rain in Oslo?" """

import sys
from pathlib import Path

import tfnative as tn

sentences = sys.argv[1:] or ["Will it rain in Oslo?", "Wake me at six", "Play something quiet"]
with tn.Session(tn.load(Path(__file__).with_name("model"))) as session:
    answers = session.signatures["serving_default"](text=sentences)
for row in zip(answers["intent"], answers["probability"], sentences, strict=True):
    print("{:8} {:.2f}  {}".format(row[0].decode(), *row[1:]))
