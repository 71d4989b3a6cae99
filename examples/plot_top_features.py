"""
Which words decide a text's class?
==================================

``DualLinearSVC`` has a weight vector for each class, and its largest weights identify
the words most indicative of that class. The texts here are generated: mostly common
words, with a few from the topic's own list and one from any list.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from sklearn_gd import DualLinearSVC

TOPICS = {
    "cooking": "oven flour simmer garlic butter whisk season roast",
    "football": "goal keeper penalty league striker offside season coach",
    "travel": "flight hotel passport beach luggage ferry season coach",
}
COMMON_WORDS = (
    "the a of and to in it is was for on with we had good day time new very more"
)

rng = np.random.default_rng(0)
labels = rng.choice(list(TOPICS), 3000)
all_topic_words = " ".join(TOPICS.values())
texts = [
    " ".join(
        word
        for words, count in [
            (COMMON_WORDS, 20),
            (TOPICS[label], 2),
            (all_topic_words, 1),
        ]
        for word in rng.choice(words.split(), count)
    )
    for label in labels
]

model = make_pipeline(TfidfVectorizer(), DualLinearSVC()).fit(texts, labels)
words, svc = model[0].get_feature_names_out(), model[-1]

_, axes = plt.subplots(1, len(TOPICS), figsize=(9, 3), layout="constrained")
for ax, label, weights in zip(axes, svc.classes_, svc.coef_, strict=True):
    top_indices = weights.argsort()[-8:]
    print(f"{label}: {', '.join(words[top_indices[::-1]])}")
    ax.barh(words[top_indices], weights[top_indices])
    ax.set(title=label, xlabel="weight")
plt.show()
