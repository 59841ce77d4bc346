"""The methods of `sd.image`."""

from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import colors, cropping, patches, positions, resizing, sampling, shapes


class Image(Namespace):
    """`sd.image`: resizing, cropping and colour."""

    # Resizing
    image_resize = method(resizing.ImageResize)
    resize_bilinear = method(resizing.ResizeBilinear)
    resize_bicubic = method(resizing.ResizeBicubic)

    # Sampling
    resample = method(sampling.Resample)
    grid_sample = method(sampling.GridSample)

    # Cropping and boxes
    crop_and_resize = method(cropping.CropAndResize)
    random_crop = method(cropping.RandomCrop)
    pad = method(shapes.Pad)
    extract_image_patches = method(patches.ExtractImagePatches)
    non_max_suppression = method(positions.NonMaxSuppression)

    # Adjusting colour
    adjust_contrast = method(colors.AdjustContrast)
    adjust_hue = method(colors.AdjustHue)
    adjust_saturation = method(colors.AdjustSaturation)

    # Colour spaces
    rgb_to_hsv = method(colors.RgbToHsv)
    hsv_to_rgb = method(colors.HsvToRgb)
    rgb_to_yiq = method(colors.RgbToYiq)
    yiq_to_rgb = method(colors.YiqToRgb)
    rgb_to_yuv = method(colors.RgbToYuv)
    yuv_to_rgb = method(colors.YuvToRgb)
