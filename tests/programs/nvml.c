// Stands in for NVML, to put faults into two cards that do not exist. Card N is described by the file /dev/cardN:
// per cent busy, MiB used, degrees, watts, memory errors and a process id. Without its file, a card is lost.

#include <inttypes.h>
#include <stdio.h>

enum { SUCCESS = 0, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15 };
enum { BUSY, MEMORY, CELSIUS, WATTS, ERRORS, PROCESS };

struct Memory {
  unsigned version;
  uint64_t total, reserved, free, used;
};

static int read_field(intptr_t card, int field, unsigned scale, unsigned *value) {
  char path[32];
  snprintf(path, sizeof path, "/dev/card%" PRIdPTR, card);
  FILE *file = fopen(path, "r");
  if (!file) return GPU_IS_LOST;
  int read = 0;
  while (read <= field && fscanf(file, "%u", value) == 1) read++;
  fclose(file);
  *value *= scale;
  return read > field ? SUCCESS : GPU_IS_LOST;
}

static int give(unsigned *place, unsigned value) {
  *place = value;
  return SUCCESS;
}

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { return give(count, 2); }
int nvmlDeviceGetMinorNumber(intptr_t card, unsigned *minor) { return give(minor, card); }
int nvmlDeviceGetEnforcedPowerLimit(intptr_t card, unsigned *limit) { return give(limit, 300000); }
int nvmlDeviceGetName(intptr_t card, char *name, unsigned size) { return snprintf(name, size, "Mock") < 0; }
int nvmlDeviceGetUtilizationRates(intptr_t card, unsigned *rates) { return read_field(card, BUSY, 1, rates); }
int nvmlDeviceGetPowerUsage(intptr_t card, unsigned *power) { return read_field(card, WATTS, 1000, power); }
int nvmlDeviceGetTemperature(intptr_t card, int sensor, unsigned *heat) { return read_field(card, CELSIUS, 1, heat); }

int nvmlDeviceGetUUID(intptr_t card, char *uuid, unsigned size) {
  return snprintf(uuid, size, "GPU-%" PRIdPTR, card) < 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *card) {
  *card = index;
  return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, intptr_t *card) {
  return nvmlDeviceGetHandleByIndex_v2(uuid[4] - '0', card);
}

int nvmlDeviceGetMemoryInfo_v2(intptr_t card, struct Memory *memory) {
  unsigned used = 0;
  int status = read_field(card, MEMORY, 1, &used);
  memory->total = UINT64_C(16) << 30;
  memory->used = used * (UINT64_C(1) << 20);
  return status;
}

int nvmlDeviceGetTotalEccErrors(intptr_t card, int kind, int counter, uint64_t *count) {
  unsigned errors = 0;
  int status = read_field(card, ERRORS, 1, &errors);
  *count = errors;
  return status;
}

// A process's record begins with its id.
int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t card, unsigned *count, unsigned *first) {
  unsigned process = 0;
  int status = read_field(card, PROCESS, 1, &process);
  *count = process > 0;
  if (status != SUCCESS || !process) return status;
  return first ? give(first, process) : INSUFFICIENT_SIZE;
}
