"""Train a convolutional network on handwritten digits, save it, load it and predict.

The 1,797 images of 8x8 pixels come with scikit-learn. They are from the UCI data set "Optical Recognition
of Handwritten Digits", by E. Alpaydin and C. Kaynak.
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from samediff import SameDiff, TrainingConfig
from samediff.training import Adam

digits = load_digits()
images = digits.images[:, None] / 16  # [examples, channels, height, width], from 0 to 1
train_images, test_images, train_labels, test_labels = train_test_split(
    images, digits.target, test_size=0.25, stratify=digits.target, random_state=0
)

sd = SameDiff(seed=0)
x = sd.placeholder("image", shape=(None, 1, 8, 8))
y = sd.placeholder("label", shape=(None,), dtype="int32")
hidden = sd.layers.conv2d(x, 32, 3, padding="same", activation="relu", name="conv1")
hidden = sd.layers.conv2d(hidden, 64, 3, padding="same", activation="relu", name="conv2")
hidden = sd.cnn.max_pooling2d(hidden, 2).flatten_from(1)
hidden = sd.layers.dense(sd.nn.dropout(hidden, rate=0.25), 128, activation="relu", name="fc")
logits = sd.layers.dense(hidden, 10, name="logits")
logits.argmax(axis=1, name="digit")
sd.loss.sparse_softmax_cross_entropy(y, logits, name="loss")
print(sd.summary())

sd.set_training_config(TrainingConfig(updater=Adam(2e-3)))
sd.fit({"image": train_images, "label": train_labels}, epochs=20, batch_size=32)
accuracy = (sd["digit"].eval({"image": test_images}) == test_labels).mean()
print(f"Held-out accuracy: {accuracy:.1%} of {len(test_labels)} images")

sd.save("digits.safetensors")
loaded = SameDiff.load("digits.safetensors")
print("Saved and reloaded digits.safetensors")
print("Predicted:", loaded["digit"].eval({"image": test_images[:12]}))
print("Written:  ", test_labels[:12])
