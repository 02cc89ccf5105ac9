// The shim between Go and libtorch. It is mechanism only: Go makes every decision.
//
// Errors. Every function returns NULL, or an error that the caller frees with free(). No exception leaves the shim.
// Threads. A function that takes a lane runs on the thread that opened the lane, unless it says otherwise. All others
//   may run on any thread.
// Devices. -1 is the CPU, and n >= 0 is CUDA device n. The last two sections exist only in a CUDA build.
#ifndef TORCHMEM_H
#define TORCHMEM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Each declaration repeats its parameter names so that Go can define TM_API as a call through dlsym.
#ifndef TM_API
#define TM_API(name, parameters, names) __attribute__((visibility("default"))) tm_error* name parameters;
#endif

enum {
  TM_FAILED,         // libtorch or the model raised an error
  TM_BAD_ARGUMENT,   // the values do not match the method's schema
  TM_OUT_OF_MEMORY,  // the cap or the device refused an allocation
  TM_NO_DEVICE,      // this libtorch or this machine lacks the device
  TM_DEVICE_LOST,    // the CUDA context is dead
  TM_TOO_LARGE,      // a captured call's results do not fit the staging buffer
};

typedef struct {
  int32_t kind;
  char* message;  // lies in the same allocation
} tm_error;

typedef struct tm_lane tm_lane;
typedef struct tm_model tm_model;
typedef struct tm_call tm_call;
typedef struct tm_tensor tm_tensor;
typedef struct tm_result tm_result;
typedef struct tm_reference tm_reference;
typedef struct tm_fence tm_fence;
typedef struct tm_graph tm_graph;
typedef struct tm_trace tm_trace;

// ---- Values ----
//
// A value is a tag word and a body, all in 64-bit words. A string is its length and its bytes, padded to a word. Tensor
// data stays outside: each tensor takes the next entry of `pointers`. So the words of a call's arguments are also its
// signature. Arguments are a count, then a name (empty if positional) and a value for each.
enum {
  TM_NONE,
  TM_BOOL,         // word
  TM_INT,          // word
  TM_FLOAT,        // double
  TM_COMPLEX,      // double, double
  TM_STRING,       // string
  TM_DEVICE,       // string
  TM_TENSOR,       // dtype, rank, sizes; points to dense host data
  TM_HANDLE,       // dtype, rank, sizes; points to a tm_tensor, which a result's reader must free
  TM_LIST,         // count, values
  TM_TUPLE,        // count, values
  TM_DICT,         // count, keys and values
  TM_NAMED_TUPLE,  // results only: type name, count, field names and values
  TM_OBJECT,       // results only: as TM_NAMED_TUPLE
  TM_ENUM,         // results only: type name, member name, value
};
enum { TM_MAX_DEPTH = 64 };
enum { TM_STAGING_ALIGNMENT = 64 };  // of each tensor in a staging buffer

typedef struct {
  const int64_t* words;
  int64_t word_count;
  void* const* pointers;
  int64_t pointer_count;
} tm_values;

// A result's values live until it is freed, or until the lane's next call.
TM_API(tm_result_values, (tm_result * result, tm_values* out), (result, out))
TM_API(tm_result_free, (tm_result * result), (result))
// Identifies the tensor's storage.
TM_API(tm_tensor_storage, (tm_tensor * tensor, uint64_t* id, uint64_t* address, int64_t* bytes),
       (tensor, id, address, bytes))
TM_API(tm_tensor_free, (tm_tensor * tensor), (tensor))

// ---- The process ----

typedef struct {
  int32_t threads, matmul_tf32, cudnn_tf32, cudnn_benchmark;
} tm_settings;

// Installs the counting CPU allocator. Call it first, once. `version` gets major, minor and patch.
TM_API(tm_init, (int32_t* version, int32_t* has_cuda), (version, has_cuda))
TM_API(tm_settings_get, (tm_settings * out), (out))
TM_API(tm_settings_set, (const tm_settings* settings), (settings))
// Opens a shared library so that it registers its operators.
TM_API(tm_load_operators, (const char* path), (path))

// ---- Devices and their allocators ----

typedef struct {
  char name[256];
  char uuid[16];
  int64_t page_bytes;  // the unit of tm_pages_map; 0 without virtual memory management
} tm_device_info;

typedef struct {
  int64_t allocated, peak_allocated, reserved, peak_reserved;
  int64_t graph_pools;  // the part of `reserved` that captured graphs hold
  int64_t allocations, system_allocations, system_frees, out_of_memory;
} tm_stats;

TM_API(tm_device_open, (int32_t device, tm_device_info* out), (device, out))
TM_API(tm_stats_get, (int32_t device, tm_stats* out), (device, out))
TM_API(tm_stats_reset_peak, (int32_t device), (device))
TM_API(tm_stats_reset_accumulated, (int32_t device), (device))
// Limits the allocator's reserved bytes. A negative cap lifts the limit.
TM_API(tm_set_cap, (int32_t device, int64_t bytes), (device, bytes))
// On CUDA no call may be running during these two, and releasing workspaces invalidates every graph.
TM_API(tm_empty_cache, (int32_t device), (device))
TM_API(tm_release_workspaces, (int32_t device), (device))

// ---- Watching an allocator ----

enum { TM_ALLOC, TM_FREE, TM_SEGMENT_ALLOC, TM_SEGMENT_FREE, TM_REFUSAL };
enum {
  TM_FOR_OPERATOR,
  TM_FOR_ARGUMENT,
  TM_FOR_WEIGHTS,
  TM_FOR_WORKSPACE,
  TM_FOR_SCRATCH,
  TM_FOR_BACKWARD,
  TM_FOR_STEP
};

typedef struct {
  int16_t kind, purpose;
  int32_t site;  // 0 if there is none
  uint64_t address, stream, pool;
  int64_t requested, bytes, unix_nanoseconds;
} tm_event;

// A trace keeps up to `capacity` events between drains, and counts the rest.
TM_API(tm_trace_start, (int32_t device, int32_t sites, int64_t capacity, tm_trace** out),
       (device, sites, capacity, out))
// The events live until the trace's next drain.
TM_API(tm_trace_drain, (tm_trace * trace, const tm_event** events, int64_t* count, int64_t* dropped),
       (trace, events, count, dropped))
TM_API(tm_trace_free, (tm_trace * trace), (trace))
// Gives (operator, module, [(function, file, line, is original, Python's stack if traced)]), innermost first.
TM_API(tm_site_describe, (int32_t site, tm_result** out), (site, out))
// Gives the statistics, but with the peaks since the last such call. They are followed only while `watch` is 1.
TM_API(tm_peaks_take, (int32_t device, int32_t watch, tm_stats* out), (device, watch, out))
// Gives [(address, size, stream, pool, is small, is expandable, [(size, requested, is live)])].
TM_API(tm_segments, (int32_t device, tm_result** out), (device, out))

// ---- Lanes ----

// Makes the calling thread a lane. `staging` is pinned memory, or NULL, that carries inputs and results on CUDA.
TM_API(tm_lane_open, (int32_t device, void* staging, int64_t size, tm_lane** out), (device, staging, size, out))
TM_API(tm_lane_close, (tm_lane * lane), (lane))
// Copies one value's tensors to the device (`keep` is 1) or to the host.
TM_API(tm_transfer, (tm_lane * lane, const tm_values* value, int32_t keep, tm_result** out), (lane, value, keep, out))

// ---- Models ----

// A stretch of the archive that holds one storage, uncompressed.
typedef struct {
  int64_t offset, size;
} tm_record;

// One storage of a model's weights.
typedef struct {
  int64_t size;
  int64_t offset;  // its place in the paged range; -1 if it is loose, as all that a model can write is
  int64_t record;  // the deferred record that the caller must read, or -1 if `data` is already filled
  void* data;      // host memory, valid until the first tm_model_bind or tm_model_move
} tm_part;

typedef struct {
  const tm_part* parts;
  int64_t part_count;
  int64_t range_bytes;    // the size of the paged range
  int64_t table_bytes;    // its start holds so many bytes of tables, from which calls only pick rows
  int64_t weights_bytes;  // all distinct storages
  int32_t opaque;         // some weights are packed in objects that the shim cannot see into
} tm_layout;

// Parses the archive open at `fd`, in eval mode, with its code rewritten for `device` and its weights still on the
// host. The `deferred` records, sorted by offset, are not read. If `paged`, read-only weights are laid out in one
// range, in order of first use, and nothing that the load allocates counts against the CPU allocator.
TM_API(tm_model_load,
       (int32_t fd, int64_t size, int32_t device, int32_t paged, const tm_record* deferred, int64_t count,
        tm_model** out, tm_layout* layout),
       (fd, size, device, paged, deferred, count, out, layout))
// Gives (why it is stateful or "", graph nodes, [(name, result type, why it cannot replay or "", parameters)]). A
// parameter is (name, type, has a default, is keyword only).
TM_API(tm_model_describe, (tm_model * model, tm_result** out), (model, out))
enum { TM_PARAMETER, TM_BUFFER, TM_ATTRIBUTE, TM_CONTAINED, TM_CONSTANT, TM_PACKED };
// Gives [(name, module, kind, dtype, sizes, storage number, storage bytes, writable, paged, storage id, address, is on
// a GPU)]; a TM_PACKED row ends after its kind. Storages are numbered from 0 as they appear. It reads no weight. The
// model must not be running or moving.
TM_API(tm_model_inspect, (tm_model * model, tm_result** out), (model, out))
// Points the paged weights at the range that starts at `base`, but the tables at the copy of it that starts at
// `table_base`. It reads and writes no weight.
TM_API(tm_model_bind, (tm_model * model, uint64_t base, uint64_t table_base), (model, base, table_base))
// Copies the loose weights to the device (`to_device` is 1) or back to the host, and gives their size. On the CPU
// they stay where they are, and the first move makes them count against the allocator.
TM_API(tm_model_move, (tm_model * model, int32_t to_device, int64_t* bytes), (model, to_device, bytes))
TM_API(tm_model_free, (tm_model * model), (model))

// ---- Calls ----

typedef struct {
  int32_t optimise;   // use libtorch's profiling executor, not the bare interpreter
  int32_t keep;       // leave result tensors on the device
  int32_t gradients;  // record the autograd graph
  int32_t sharers;    // plan for so many calls at once: in threads on the CPU, in matrix products on a GPU
  int32_t confined;   // a capture's products keep to their share of the multiprocessors
  int32_t kernels;    // the shim's own kernels may stand in for libtorch's
  int64_t staged;     // the arguments fill this many bytes of the staging buffer
  // Fence i passes once the first (i + 1) * stride bytes of the paged range have arrived.
  tm_fence* const* fences;
  int64_t fence_count, stride;
} tm_options;

typedef struct {
  int64_t peak_bytes;      // the most that the call had allocated at once, arguments included
  int32_t starved;         // an allocation failed, though a library may have gone on without it
  int64_t gathered_bytes;  // the rows that it picked from tables, on a GPU
} tm_usage;

// Checks the arguments against the schema and copies them. Only staged tensor data is read after it returns.
TM_API(tm_call_begin, (tm_lane * lane, tm_model* model, int64_t method, const tm_values* arguments, tm_call** out),
       (lane, model, method, arguments, out))
// Runs the call, waits for the device, and frees the call, also on failure.
TM_API(tm_call_run, (tm_call * call, const tm_options* options, tm_usage* usage, tm_result** out),
       (call, options, usage, out))

// ---- Training ----

// Runs autograd from the sum of those tensors in a list that have a graph.
TM_API(tm_backward, (tm_lane * lane, const tm_values* tensors), (lane, tensors))
// Updates each parameter that has a gradient, by Adam or else by SGD with momentum.
TM_API(tm_model_step, (tm_lane * lane, tm_model* model, int32_t adam, double rate), (lane, model, adam, rate))
TM_API(tm_model_free_gradients, (tm_model * model), (model))
TM_API(tm_model_free_optimizer, (tm_model * model), (model))

// ---- Stock libtorch, as a yardstick ----

// torch::jit::load, and Module::to if the file was saved elsewhere.
TM_API(tm_reference_load, (tm_lane * lane, const char* path, tm_reference** out), (lane, path, out))
// Module::to, for the lane's device (`to_device` is 1) or the CPU.
TM_API(tm_reference_move, (tm_lane * lane, tm_reference* model, int32_t to_device), (lane, model, to_device))
// Module::forward, timed in C++ from host input to host output.
TM_API(tm_reference_call,
       (tm_lane * lane, tm_reference* model, const tm_values* arguments, int32_t optimise, int64_t* nanoseconds,
        tm_result** out),
       (lane, model, arguments, optimise, nanoseconds, out))
TM_API(tm_reference_free, (tm_reference * model), (model))

// ---- CUDA: pages and copies ----

// Starts no context.
TM_API(tm_device_count, (int32_t* count), (count))
TM_API(tm_device_memory, (int32_t device, int64_t* free_bytes, int64_t* total), (device, free_bytes, total))
TM_API(tm_range_reserve, (int32_t device, int64_t size, uint64_t* base), (device, size, base))
TM_API(tm_range_free, (int32_t device, uint64_t base, int64_t size), (device, base, size))
// Backs reserved addresses with one new allocation. Unmapping frees it and does not wait for its readers.
TM_API(tm_pages_map, (int32_t device, uint64_t at, int64_t size), (device, at, size))
TM_API(tm_pages_unmap, (int32_t device, uint64_t at, int64_t size), (device, at, size))
// Plain device memory, for a GPU without virtual memory management.
TM_API(tm_block_allocate, (int32_t device, int64_t size, uint64_t* base), (device, size, base))
TM_API(tm_block_free, (int32_t device, uint64_t base), (device, base))
// `mapped` gets the address at which kernels can read it.
TM_API(tm_host_pin, (int32_t device, void* host, int64_t size, uint64_t* mapped), (device, host, size, mapped))
TM_API(tm_host_unpin, (int32_t device, void* host), (device, host))
// Copies and fills run in order, and a fence passes when all that was queued before it has ended.
TM_API(tm_copy_in, (int32_t device, uint64_t to, const void* from, int64_t size), (device, to, from, size))
// Copies the first `bytes` of each block of some folded pages, and restores the pages. It needs one tm_unfold_compile
// first.
TM_API(tm_unfold_in, (int32_t device, uint64_t to, const void* from, int64_t pages, int64_t bytes),
       (device, to, from, pages, bytes))
TM_API(tm_unfold_compile, (int32_t device), (device))
TM_API(tm_fill, (int32_t device, uint64_t to, int32_t byte, int64_t size), (device, to, byte, size))
TM_API(tm_fence_new, (int32_t device, tm_fence** out), (device, out))
TM_API(tm_fence_record, (int32_t device, tm_fence* fence), (device, fence))
TM_API(tm_fence_wait, (int32_t device, tm_fence* fence), (device, fence))
TM_API(tm_fence_free, (tm_fence * fence), (fence))

// ---- CUDA: graphs ----

// Records a call with staged arguments, without running it. The lane must have run the same signature before. The graph
// refers to the model's range and fences and to the lane, which must all outlive its last replay.
TM_API(tm_graph_capture,
       (tm_lane * lane, tm_model* model, int64_t method, const tm_values* arguments, const tm_options* options,
        tm_usage* usage, tm_graph** out, int64_t* nodes),
       (lane, model, method, arguments, options, usage, out, nodes))
// Runs the graph on what is now in the staging buffer, and waits. Any thread may call it while the lane is idle.
TM_API(tm_graph_replay, (tm_graph * graph, tm_values* out), (graph, out))
TM_API(tm_graph_free, (tm_graph * graph), (graph))

#ifdef __cplusplus
}
#endif
#endif
