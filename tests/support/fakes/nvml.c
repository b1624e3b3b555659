/* Stands in for NVIDIA's libnvidia-ml.so.1. $FAKE_GPUS names a file with the driver's version on its first line,
   and then a line for each GPU: uuid major minor uncorrected_errors is_lost mig_instances name */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, NO_DRIVER = 9, LOST = 15 };
typedef struct { char uuid[96], name[96]; int major, minor, errors, lost, instances; } Gpu;

static __thread Gpu gpus[16], instance;
static __thread char driver[80];
static __thread unsigned count;

int nvmlInitWithFlags(unsigned flags) {
  FILE *file = fopen(getenv("FAKE_GPUS"), "r");
  if (!file || fscanf(file, "%79s", driver) != 1) return NO_DRIVER;
  for (count = 0;; count++) {
    Gpu *g = &gpus[count];
    if (fscanf(file, "%95s %d %d %d %d %d %95[^\n]", g->uuid, &g->major, &g->minor, &g->errors, &g->lost, &g->instances, g->name) != 7) break;
  }
  return fclose(file);
}
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "failed"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { strncpy(out, driver, size); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = count; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **out) { *out = &gpus[index]; return gpus[index].lost ? LOST : OK; }
int nvmlDeviceGetUUID(Gpu *g, char *out, unsigned size) { strncpy(out, g->uuid, size); return OK; }
int nvmlDeviceGetName(Gpu *g, char *out, unsigned size) { strncpy(out, g->name, size); return OK; }
int nvmlDeviceGetCudaComputeCapability(Gpu *g, int *major, int *minor) { *major = g->major; *minor = g->minor; return OK; }
int nvmlDeviceGetTotalEccErrors(Gpu *g, int type, int counter, unsigned long long *out) { *out = g->errors; return OK; }
int nvmlDeviceGetMigMode(Gpu *g, unsigned *now, unsigned *next) { *now = *next = 1; return g->instances ? OK : NOT_SUPPORTED; }
int nvmlDeviceGetMaxMigDeviceCount(Gpu *g, unsigned *out) { *out = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *g, unsigned index, Gpu **out) {
  if (index >= g->instances) return NOT_FOUND;
  snprintf(instance.uuid, 96, "MIG-%.80s-%u", g->uuid + 4, index);
  snprintf(instance.name, 96, "%.80s MIG 1g.10gb", g->name);
  *out = &instance;
  return OK;
}
