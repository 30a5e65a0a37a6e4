#include "base/util.h"
#include "formats/air/air.h"
#include "formats/detect.h"

const kn_format kn_air_format = {"air",
                                 "an AIR model",
                                 .extension = ".air",
                                 .matches = kn_is_air,
                                 .read_graph = kn_air_read,
                                 .read_outline = kn_air_outline,
                                 .write_graph = kn_air_write};

static const kn_air_dtype dtypes[] = {
    {KILN_DTYPE_NONE, 0, -1, "DT_UNDEFINED"}, {KILN_FLOAT32, 1, 0, "DT_FLOAT"},
    {KILN_FLOAT16, 2, 1, "DT_FLOAT16"},       {KILN_INT8, 3, 2, "DT_INT8"},
    {KILN_UINT8, 4, 4, "DT_UINT8"},           {KILN_INT16, 5, 6, "DT_INT16"},
    {KILN_UINT16, 6, 7, "DT_UINT16"},         {KILN_INT32, 7, 3, "DT_INT32"},
    {KILN_INT64, 8, 9, "DT_INT64"},           {KILN_UINT32, 9, 8, "DT_UINT32"},
    {KILN_UINT64, 10, 10, "DT_UINT64"},       {KILN_BOOL, 11, 12, "DT_BOOL"},
    {KILN_FLOAT64, 12, 11, "DT_DOUBLE"},      {KILN_BFLOAT16, 27, 27, "DT_BF16"},
};

const kn_air_dtype *kn_air_dtype_of(kiln_dtype dtype) {
    for (size_t i = 0; i < KN_COUNT_OF(dtypes); i++)
        if (dtypes[i].dtype == dtype)
            return &dtypes[i];
    return dtypes;
}

const kn_air_dtype *kn_air_dtype_numbered(int64_t number, bool in_attribute) {
    for (size_t i = 0; i < KN_COUNT_OF(dtypes); i++)
        if (number == (in_attribute ? dtypes[i].in_attribute : dtypes[i].in_descriptor))
            return &dtypes[i];
    return dtypes;
}
