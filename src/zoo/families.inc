/* Every family, in the order in which they are listed and tried. Its descriptor is kn_family_NAME,
 * in NAME.c. */
KN_FAMILY(resnet)
KN_FAMILY(mobilenet_v1)
KN_FAMILY(mobilenet_v2)
KN_FAMILY(inception_v4)
KN_FAMILY(iresnet)
KN_FAMILY(face_resnet)
KN_FAMILY(vgg)
KN_FAMILY(alexnet)
KN_FAMILY(lenet)
