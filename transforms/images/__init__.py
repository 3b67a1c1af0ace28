"""These modules decode, resize, measure and encode one image. They need neither Beam nor TensorFlow."""
