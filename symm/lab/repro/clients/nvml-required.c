#include "client.h"

static char problem[256];

static bool succeeded(void *nvml, const char *call, int result) {
    if (result)
        snprintf(problem, sizeof problem, "%s returned %s (%d)", call,
                 ((const char *(*)(int))exported(nvml, "nvmlErrorString"))(result), result);
    return !result;
}

static bool read_topology(void) {
    void *nvml = open_library("libnvidia-ml.so.1", RTLD_LOCAL), *device;
    int (*init)(void) = exported(nvml, "nvmlInit_v2");
    int (*get_device)(unsigned, void **) = exported(nvml, "nvmlDeviceGetHandleByIndex_v2");
    int (*get_fabric)(void *, void *) = exported(nvml, "nvmlDeviceGetGpuFabricInfoV");
    int (*get_link)(void *, unsigned, int *) = dlsym(nvml, "nvmlDeviceGetNvLinkRemoteDeviceType");
    if (!get_link) {
        snprintf(problem, sizeof problem, "%s", dlerror());
        return false;
    }
    /* nvmlGpuFabricInfo_v2_t starts with its own size and version. */
    unsigned fabric[9] = {sizeof fabric | 2 << 24};
    int remote;
    return succeeded(nvml, "nvmlInit", init()) &&
           succeeded(nvml, "nvmlDeviceGetHandleByIndex", get_device(0, &device)) &&
           succeeded(nvml, "nvmlDeviceGetNvLinkRemoteDeviceType", get_link(device, 0, &remote)) &&
           succeeded(nvml, "nvmlDeviceGetGpuFabricInfoV", get_fabric(device, fabric));
}

void faulty(void) {
    if (!read_topology())
        FAIL("%s", problem);
}

void right(void) {
    if (!read_topology())
        SAY("going on without the topology: %s", problem);
    start(0);
    use_plain_memory();
}
