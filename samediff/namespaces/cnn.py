"""The methods of `sd.cnn`."""

from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import blocks, convolution, deconvolution, patches, pooling


class CNN(Namespace):
    """`sd.cnn`: convolution and pooling."""

    # Convolution
    conv1d = method(convolution.Conv1D)
    conv2d = method(convolution.Conv2D)
    conv3d = method(convolution.Conv3D)
    depthwise_conv2d = method(convolution.DepthwiseConv2D)
    separable_conv2d = method(convolution.SeparableConv2D)
    deconv1d = method(deconvolution.Deconv1D)
    deconv2d = method(deconvolution.Deconv2D)
    deconv3d = method(deconvolution.Deconv3D)

    # Pooling
    max_pooling1d = method(pooling.MaxPooling1D)
    max_pooling2d = method(pooling.MaxPooling2D)
    max_pooling3d = method(pooling.MaxPooling3D)
    max_pool_with_argmax = method(pooling.MaxPoolWithArgmax)
    avg_pooling1d = method(pooling.AvgPooling1D)
    avg_pooling2d = method(pooling.AvgPooling2D)
    avg_pooling3d = method(pooling.AvgPooling3D)

    # Repeating and moving pixels
    upsampling2d = method(blocks.Upsampling2D)
    upsampling3d = method(blocks.Upsampling3D)
    space_to_depth = method(blocks.SpaceToDepth)
    depth_to_space = method(blocks.DepthToSpace)
    space_to_batch = method(blocks.SpaceToBatch)
    batch_to_space = method(blocks.BatchToSpace)

    # Other windows
    im2col = method(patches.Im2Col)
    col2im = method(patches.Col2Im)
    extract_image_patches = method(patches.ExtractImagePatches)
    dilation2d = method(patches.Dilation2D)
    local_response_normalization = method(patches.LocalResponseNormalization)
