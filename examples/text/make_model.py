"""Trains the model beside this file. It needs TensorFlow and tf-keras.

The sentences are made up, from the templates below.
"""

import itertools
from pathlib import Path

import tensorflow as tf
import tf_keras as keras

OPENINGS = ["", "please", "can you", "hey,", "I need you to"]
REQUESTS = {
    "alarm": (
        ["wake me up", "set an alarm", "start a timer", "remind me to get up", "cancel my alarm"],
        ["at seven", "for ten minutes", "tomorrow morning", "at half past six", "in an hour"],
    ),
    "music": (
        [
            "play some jazz",
            "put on a song",
            "turn up the music",
            "skip this track",
            "play the album",
        ],
        ["by the band", "from my playlist", "in the kitchen", "again", "louder"],
    ),
    "travel": (
        ["book a flight", "find a train", "get me a taxi", "reserve a hotel", "buy a bus ticket"],
        ["to Paris", "to the airport", "for tomorrow", "near the station", "from Berlin"],
    ),
    "weather": (
        ["will it rain", "is it cold", "tell me the forecast", "how is the weather", "is it sunny"],
        ["today", "tomorrow", "in Paris", "this weekend", "outside"],
    ),
}


def main() -> None:
    keras.utils.set_random_seed(0)
    rows = [
        (" ".join(parts), label)
        for label, choices in enumerate(REQUESTS.values())
        for parts in itertools.product(OPENINGS, *choices)
    ]
    sentences, labels = map(tf.constant, zip(*rows, strict=True))
    words = keras.layers.TextVectorization(ngrams=2, output_mode="multi_hot")
    words.adapt(sentences)
    model = keras.Sequential([words, keras.layers.Dense(len(REQUESTS), "softmax")])
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(sentences, labels, epochs=10, verbose=0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def serve(text):
        scores = model(text)
        intent = tf.gather(list(REQUESTS), tf.argmax(scores, 1))
        return {"intent": intent, "probability": tf.reduce_max(scores, 1)}

    archive = tf.Module()
    archive.parts = [words._lookup_layer.lookup_table, *model.trainable_variables]
    tf.saved_model.save(archive, str(Path(__file__).with_name("model")), serve)


if __name__ == "__main__":
    main()
