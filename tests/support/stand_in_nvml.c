// A stand-in for libnvidia-ml.so.1. A card is a folder under $STAND_IN_NVML, with one file a value.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, NOT_LOADED = 9, TIMEOUT = 10, VERSION = 25 };
typedef unsigned long long u64;
// A handle is the card's index plus one.
typedef long Card;
#define TRY(call) do { int code_ = (call); if (code_) return code_; } while (0)

static const char *path(Card card, const char *name) {
    static __thread char text[4096];
    snprintf(text, sizeof text, "%s/%ld/%s", getenv("STAND_IN_NVML"), card - 1, name);
    return text;
}
static int load(Card card, const char *name, const char *format, void *out) {
    FILE *file = fopen(path(card, name), "r");
    if (!file) return UNSUPPORTED;
    int count = fscanf(file, format, out);
    fclose(file);
    return count == 1 ? OK : UNSUPPORTED;
}
static int number(Card card, const char *name) { int value = 0; load(card, name, "%d", &value); return value; }
static int enter(Card card) { while (number(card, "hang")) usleep(5000); return number(card, "error"); }
static int get(Card card, const char *name, int *out) { TRY(enter(card)); return load(card, name, "%d", out); }
static int get64(Card card, const char *name, u64 *out) { TRY(enter(card)); return load(card, name, "%llu", out); }
static int text(Card card, const char *name, char *out) { TRY(enter(card)); return load(card, name, "%31[^\n]", out); }
static int set(Card card, const char *name, int value, int lowest, int highest) {
    TRY(enter(card));
    FILE *file = fopen(path(card, "writes"), "a");
    fprintf(file, "%s=%d\n", name, value);
    fclose(file);
    TRY(number(card, "write_error"));
    if (value < lowest || value > highest) return INVALID;
    if (number(card, "ignores_writes")) return OK;
    char draft[4096];
    file = fopen(strcpy(draft, path(card, "draft")), "w");
    fprintf(file, "%d", value);
    fclose(file);
    return rename(draft, path(card, name));
}

int is_stand_in(void) { return 1; }
int nvmlInitWithFlags(unsigned flags) { return getenv("STAND_IN_NVML") ? OK : NOT_LOADED; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { strcpy(out, "580.0"); return OK; }
int nvmlDeviceGetCount_v2(int *out) { for (*out = 0; !access(path(*out + 1, ""), F_OK);) ++*out; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card *out) { *out = index + 1; return enter(*out); }
int nvmlDeviceGetPciInfo_v3(Card c, char *out) { return text(c, "bus_id", out + 36); }
int nvmlDeviceGetUUID(Card c, char *out, unsigned size) { return text(c, "uuid", out); }
int nvmlDeviceGetName(Card c, char *out, unsigned size) { return text(c, "model", out); }
int nvmlDeviceGetMemoryInfo(Card c, u64 *out) { return get64(c, "memory_bytes", out); }
int nvmlDeviceGetMemoryInfo_v2(Card c, u64 *out) { return get64(c, "used_bytes", out + 4); }
int nvmlDeviceGetTemperatureV(Card c, int *out) { return get(c, "temperature_c", out + 2); }
int nvmlDeviceGetTemperatureThreshold(Card c, int kind, int *out) { return kind == 1 ? get(c, "slowdown_c", out) : UNSUPPORTED; }
int nvmlDeviceGetFieldValues(Card c, int count, int *out) { out[7] = get(c, "memory_temperature_c", out + 8); return enter(c); }
int nvmlDeviceGetPowerUsage(Card c, int *out) { return get(c, "power_mw", out); }
int nvmlDeviceGetTotalEnergyConsumption(Card c, u64 *out) { return get64(c, "energy_mj", out); }
int nvmlDeviceGetClockInfo(Card c, int kind, int *out) { return get(c, kind ? "memory_mhz" : "core_mhz", out); }
int nvmlDeviceGetMaxClockInfo(Card c, int kind, int *out) { *out = kind ? 10501 : 3105; return enter(c); }
int nvmlDeviceGetCurrentClocksEventReasons(Card c, u64 *out) { return get64(c, "throttle_reasons", out); }

int nvmlDeviceGetEnforcedPowerLimit(Card c, int *out) { return get(c, "power_limit_mw", out); }
int nvmlDeviceGetPowerManagementLimit(Card c, int *out) { return get(c, "power_limit_mw", out); }
int nvmlDeviceGetPowerManagementLimitConstraints(Card c, int *low, int *high) { *low = 150000; *high = 600000; return enter(c); }
int nvmlDeviceSetPowerManagementLimit(Card c, int mw) { return set(c, "power_limit_mw", mw, 150000, 600000); }
int nvmlDeviceSetGpuLockedClocks(Card c, int low, int high) { return set(c, "core_lock", high, 1, 3105); }
int nvmlDeviceResetGpuLockedClocks(Card c) { return set(c, "core_lock", 0, 0, 0); }
int nvmlDeviceSetMemoryLockedClocks(Card c, int low, int high) { return set(c, "memory_lock", high, 1, 10501); }
int nvmlDeviceResetMemoryLockedClocks(Card c) { return set(c, "memory_lock", 0, 0, 0); }

typedef struct { int version, kind, pstate, offset, lowest, highest; } Offset;
int nvmlDeviceGetClockOffsets(Card c, Offset *o) {
    if (o->version != 0x1000018 || number(c, "old_driver")) return VERSION;
    o->lowest = -1000, o->highest = o->kind ? 6000 : 1000;
    return get(c, o->kind ? "memory_offset" : "core_offset", &o->offset);
}
int nvmlDeviceSetClockOffsets(Card c, Offset *o) {
    if (o->version != 0x1000018 || number(c, "old_driver")) return VERSION;
    return set(c, o->kind ? "memory_offset" : "core_offset", o->offset & ~1, -1000, o->kind ? 6000 : 1000);
}
int nvmlDeviceGetGpcClkMinMaxVfOffset(Card c, int *low, int *high) { *low = -1000; *high = 1000; return enter(c); }
int nvmlDeviceGetGpcClkVfOffset(Card c, int *out) { return get(c, "core_offset", out); }
int nvmlDeviceSetGpcClkVfOffset(Card c, int offset) { return set(c, "core_offset", offset, -1000, 1000); }

// A fan's file holds its manual speed, or 0 for automatic.
static const char *FANS[] = {"fan0", "fan1"};
int nvmlDeviceGetNumFans(Card c, int *out) { *out = number(c, "fans") ?: 2; return enter(c); }
int nvmlDeviceGetMinMaxFanSpeed(Card c, int *low, int *high) { *low = 20; *high = 100; return enter(c); }
int nvmlDeviceGetFanSpeed_v2(Card c, int fan, int *out) { TRY(get(c, FANS[fan], out)); *out = *out ?: 40; return OK; }
int nvmlDeviceGetTargetFanSpeed(Card c, int fan, int *out) { return nvmlDeviceGetFanSpeed_v2(c, fan, out); }
int nvmlDeviceGetFanControlPolicy_v2(Card c, int fan, int *out) { TRY(get(c, FANS[fan], out)); *out = *out > 0; return OK; }
int nvmlDeviceSetFanSpeed_v2(Card c, int fan, int percent) { return set(c, FANS[fan], percent, 20, 100); }
int nvmlDeviceSetDefaultFanSpeed_v2(Card c, int fan) { return set(c, FANS[fan], 0, 0, 0); }

// The files "processes" and "graphics" have a line for each process: its id, its utilisation and, optionally,
// its memory in MiB. This appends one file's records to `out`. Both kinds of record start with the id.
static int append_processes(Card c, const char *name, int room, int *count, int *out, int with_utilization) {
    FILE *file = fopen(path(c, name), "r");
    if (!file) return UNSUPPORTED;
    char line[80];
    for (int pid, percent; fgets(line, sizeof line, file);) {
        u64 mib = 0;
        if (sscanf(line, "%d %d %llu", &pid, &percent, &mib) < 2 || ++*count > room) continue;
        int *record = out + (*count - 1) * (with_utilization ? 8 : 6);
        record[0] = pid;
        if (with_utilization) record[4] = percent; else *(u64 *)(record + 2) = mib << 20;
    }
    fclose(file);
    return OK;
}
static int processes(Card c, const char *name, int *count, int *out, int with_utilization) {
    TRY(enter(c));
    int room = *count;
    *count = 0;
    TRY(append_processes(c, name, room, count, out, with_utilization));
    if (with_utilization) append_processes(c, "graphics", room, count, out, 1);
    return *count > room ? TOO_SMALL : !*count && with_utilization ? NOT_FOUND : OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Card c, int *count, int *out) { return processes(c, "processes", count, out, 0); }
int nvmlDeviceGetGraphicsRunningProcesses_v3(Card c, int *count, int *out) { return processes(c, "graphics", count, out, 0); }
int nvmlDeviceGetProcessUtilization(Card c, int *out, int *count, u64 since) { return processes(c, "processes", count, out, 1); }
// A process's name is in the first card's file "name_PID".
int nvmlSystemGetProcessName(int pid, char *out, unsigned size) {
    char name[32];
    snprintf(name, sizeof name, "name_%d", pid);
    return load(1, name, "%200[^\n]", out);
}

int nvmlEventSetCreate(Card **out) { *out = calloc(1, sizeof(Card)); return OK; }
int nvmlDeviceRegisterEvents(Card c, u64 kinds, Card *events) { *events = c; return OK; }
int nvmlEventSetWait_v2(Card *events, u64 *out, unsigned ms) {
    return load(*events, "xid", "%llu", out + 2) ? TIMEOUT : unlink(path(*events, "xid"));
}
