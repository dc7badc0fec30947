/* Device attributes: those of an H100, changed by the simulated machine's settings. */
#include "model.h"

#include <limits.h>

/* clang-format off */
static const int h100[] = {
    [1] = 1024, [2] = 1024, [3] = 1024, [4] = 64, [5] = 2147483647, [6] = 65535, [7] = 65535, [8] = 49152,
    [9] = 65536, [10] = 32, [12] = 65536, [13] = 1980000, [16] = 132, [19] = 1, [31] = 1, [36] = 2619000,
    [37] = 5120, [39] = 2048, [41] = 1, [75] = 9, [76] = 0, [78] = 1, [81] = 233472, [91] = 1, [97] = 232448,
    [99] = 1, [102] = 1, [103] = 1, [110] = 1, [116] = 1, [122] = 1, [123] = 1, [128] = 1, [147] = 0,
};
/* clang-format on */

static struct {
    bool set;
    int value;
} overrides[256];

/* One more than the last attribute that the driver's version knows. */
static unsigned attribute_limit(void) {
    static const struct {
        int version;
        unsigned limit;
    } limits[] = {{13010, 149}, {13000, 148}, {12080, 144}, {12050, 136}, {12020, 135}, {12010, 133}};
    for (size_t i = 0; i < COUNT(limits); i++)
        if (settings.version >= limits[i].version)
            return limits[i].limit;
    return 130;
}

bool attribute_override(long attribute, long value) {
    if (attribute < 1 || attribute >= (long)COUNT(overrides) || value < INT_MIN || value > INT_MAX)
        return false;
    overrides[attribute].set = true;
    overrides[attribute].value = (int)value;
    return true;
}

int attribute_value(CUdevice device, CUdevice_attribute attribute) {
    if (overrides[attribute].set)
        return overrides[attribute].value;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return 0x10 + settings.physical[device];
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
        return settings.version >= 12030;
    case CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED:
        return settings.version >= 12010 && settings.gpus >= 2;
    default:
        return attribute < COUNT(h100) ? h100[attribute] : 0;
    }
}

API cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER();
    VALID(value);
    TRY(device_check(device));
    VALID(attribute > 0 && attribute < COUNT(overrides));
    /* A 12.0 driver predates the multicast attribute, yet callers get the same "no" as from a lone GPU. */
    VALID(attribute < attribute_limit() || overrides[attribute].set ||
          attribute == CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED);
    *value = attribute_value(device, attribute);
    return CUDA_SUCCESS;
}
