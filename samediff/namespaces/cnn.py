"""The methods of `sd.cnn`."""

from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import convolution, pooling


class CNN(Namespace):
    """`sd.cnn`: convolution and pooling."""

    conv1d = method(convolution.Conv1D)
    conv2d = method(convolution.Conv2D)
    conv3d = method(convolution.Conv3D)
    separable_conv2d = method(convolution.SeparableConv2D)
    depthwise_conv2d = method(convolution.DepthwiseConv2D)
    max_pooling2d = method(pooling.MaxPooling2D)
    avg_pooling2d = method(pooling.AvgPooling2D)
