#include "tensor/dtype.h"

#include <math.h>
#include <string.h>

#include "base/util.h"

typedef struct dtype_facts {
    const char *name;
    size_t size;
    enum { UNSIGNED, SIGNED, REAL } kind;
} dtype_facts;

static const dtype_facts *facts_of(kiln_dtype dtype) {
    static const dtype_facts unknown = {"unknown", 0, UNSIGNED};
    static const dtype_facts table[] = {
        [KILN_FLOAT32] = {"float32", 4, REAL},   [KILN_FLOAT64] = {"float64", 8, REAL},
        [KILN_FLOAT16] = {"float16", 2, REAL},   [KILN_BFLOAT16] = {"bfloat16", 2, REAL},
        [KILN_INT8] = {"int8", 1, SIGNED},       [KILN_INT16] = {"int16", 2, SIGNED},
        [KILN_INT32] = {"int32", 4, SIGNED},     [KILN_INT64] = {"int64", 8, SIGNED},
        [KILN_UINT8] = {"uint8", 1, UNSIGNED},   [KILN_UINT16] = {"uint16", 2, UNSIGNED},
        [KILN_UINT32] = {"uint32", 4, UNSIGNED}, [KILN_UINT64] = {"uint64", 8, UNSIGNED},
        [KILN_BOOL] = {"bool", 1, UNSIGNED},
    };
    return (size_t)dtype < KN_COUNT_OF(table) && table[dtype].name ? &table[dtype] : &unknown;
}

const char *kiln_dtype_name(kiln_dtype dtype) {
    return facts_of(dtype)->name;
}

size_t kiln_dtype_size(kiln_dtype dtype) {
    return facts_of(dtype)->size;
}

bool kn_dtype_is_float(kiln_dtype dtype) {
    return facts_of(dtype)->kind == REAL;
}

typedef union float_bits {
    float value;
    uint32_t bits;
} float_bits;

float kn_float16_to_float(uint16_t bits) {
    uint32_t exponent = bits >> 10 & 0x1F, fraction = bits & 0x3FFu;
    float_bits result;
    if (exponent == 0)
        result.value = (float)fraction * 0x1p-24f;
    else
        result.bits = (exponent == 0x1F ? 0xFF : exponent + 112) << 23 | fraction << 13;
    result.bits |= (bits & 0x8000u) << 16;
    return result.value;
}

/* Drops the low `count` bits, rounding to nearest and ties to even. */
static uint32_t round_off(uint32_t bits, int count) {
    return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

uint16_t kn_float16_from_float(float value) {
    uint32_t sign = (float_bits){value}.bits >> 16 & 0x8000;
    float_bits size = {fabsf(value)};
    if (isnan(value))
        return (uint16_t)(sign | 0x7E00);
    if (size.value >= 65520.0f)
        return (uint16_t)(sign | 0x7C00);
    if (size.value < 0x1p-14f)
        return (uint16_t)(sign | (uint32_t)lrintf(size.value * 0x1p24f));
    return (uint16_t)(sign | round_off(size.bits - (112u << 23), 13));
}

float kn_bfloat16_to_float(uint16_t bits) {
    return (float_bits){.bits = (uint32_t)bits << 16}.value;
}

uint16_t kn_bfloat16_from_float(float value) {
    uint32_t bits = (float_bits){value}.bits;
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : round_off(bits, 16));
}

/* Any element, in the low bytes. The host is little-endian, as the build checks. */
typedef union element {
    uint64_t bits;
    uint16_t half;
    float single;
    double real;
} element;

static element load(kiln_dtype dtype, const void *data, size_t index) {
    element value = {0};
    size_t size = kiln_dtype_size(dtype);
    memcpy(&value, (const char *)data + index * size, size);
    return value;
}

static void store(kiln_dtype dtype, void *data, size_t index, element value) {
    size_t size = kiln_dtype_size(dtype);
    memcpy((char *)data + index * size, &value, size);
}

static uint64_t saturate(const dtype_facts *facts, double value) {
    int bits = 8 * (int)facts->size - (facts->kind == SIGNED);
    double limit = ldexp(1, bits);
    uint64_t largest = bits == 64 ? UINT64_MAX : ((uint64_t)1 << bits) - 1;
    if (isnan(value))
        return 0;
    if (value >= 0)
        return value >= limit ? largest : (uint64_t)value;
    if (facts->kind == UNSIGNED)
        return 0;
    return value <= -limit ? ~largest : (uint64_t)(int64_t)value;
}

static int64_t extend(const dtype_facts *facts, uint64_t bits) {
    uint64_t sign = facts->kind == SIGNED ? (uint64_t)1 << (8 * facts->size - 1) : 0;
    return (int64_t)((bits ^ sign) - sign);
}

double kn_load_real(kiln_dtype dtype, const void *data, size_t index) {
    element value = load(dtype, data, index);
    switch (dtype) {
    case KILN_FLOAT32:
        return value.single;
    case KILN_FLOAT64:
        return value.real;
    case KILN_FLOAT16:
        return kn_float16_to_float(value.half);
    case KILN_BFLOAT16:
        return kn_bfloat16_to_float(value.half);
    case KILN_UINT64:
        return (double)value.bits;
    default:
        return (double)extend(facts_of(dtype), value.bits);
    }
}

void kn_store_real(kiln_dtype dtype, void *data, size_t index, double value) {
    element result = {0};
    switch (dtype) {
    case KILN_FLOAT32:
        result.single = (float)value;
        break;
    case KILN_FLOAT64:
        result.real = value;
        break;
    case KILN_FLOAT16:
        result.half = kn_float16_from_float((float)value);
        break;
    case KILN_BFLOAT16:
        result.half = kn_bfloat16_from_float((float)value);
        break;
    case KILN_BOOL:
        result.bits = value != 0;
        break;
    default:
        result.bits = saturate(facts_of(dtype), value);
    }
    store(dtype, data, index, result);
}

int64_t kn_load_int(kiln_dtype dtype, const void *data, size_t index) {
    if (kn_dtype_is_float(dtype))
        return (int64_t)saturate(facts_of(KILN_INT64), kn_load_real(dtype, data, index));
    return extend(facts_of(dtype), load(dtype, data, index).bits);
}

void kn_store_int(kiln_dtype dtype, void *data, size_t index, int64_t value) {
    if (kn_dtype_is_float(dtype) || dtype == KILN_BOOL)
        kn_store_real(dtype, data, index, (double)value);
    else
        store(dtype, data, index, (element){.bits = (uint64_t)value});
}

void kn_convert(kiln_dtype from, const void *source, kiln_dtype to, void *target, size_t count) {
    if (from == to) {
        if (count)
            memcpy(target, source, count * kiln_dtype_size(to));
    } else if (to == KILN_FLOAT32 && (from == KILN_FLOAT16 || from == KILN_BFLOAT16)) {
        /* Whole checkpoints come this way, so it skips the dispatch on each element. */
        for (size_t i = 0; i < count; i++) {
            uint16_t bits;
            memcpy(&bits, (const char *)source + i * sizeof bits, sizeof bits);
            float value =
                from == KILN_FLOAT16 ? kn_float16_to_float(bits) : kn_bfloat16_to_float(bits);
            memcpy((char *)target + i * sizeof value, &value, sizeof value);
        }
    } else if (to == KILN_FLOAT32 && from == KILN_FLOAT64) { /* and so do NumPy's inputs */
        for (size_t i = 0; i < count; i++) {
            double wide;
            memcpy(&wide, (const char *)source + i * sizeof wide, sizeof wide);
            float value = (float)wide;
            memcpy((char *)target + i * sizeof value, &value, sizeof value);
        }
    } else if (kn_dtype_is_float(from) || kn_dtype_is_float(to)) {
        for (size_t i = 0; i < count; i++)
            kn_store_real(to, target, i, kn_load_real(from, source, i));
    } else {
        for (size_t i = 0; i < count; i++)
            kn_store_int(to, target, i, kn_load_int(from, source, i));
    }
}
