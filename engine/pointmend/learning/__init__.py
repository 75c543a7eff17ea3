"""The training loop, the training and adaptation methods, checkpoint selection and studies."""
