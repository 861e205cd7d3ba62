/* The pools, for other libraries' allocators. Every function is safe on any thread.
 * On failure they return NULL or -1, and mxpool_last_error says why. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "mxpool/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The `device` value for the host. Any other value is a GPU's number. */
#define MXPOOL_HOST (-1)
/* The alignment of every block, in bytes. */
#define MXPOOL_ALIGNMENT 256

/* The owner of a block, as reports and traces name it. */
struct mxpool_client;

struct mxpool_stats {
  uint64_t num_allocs;
  uint64_t num_stale_frees;
  size_t in_use; /* in the pools of all devices */
  size_t spilled;
  size_t peak_spilled;
};

/* Returns the same client for the same name, which has up to 32 letters, digits, '_' and '-'.
 * A client is never freed. */
MXPOOL_API struct mxpool_client* mxpool_get_client(const char* name);
MXPOOL_API int mxpool_get_stats(const struct mxpool_client* client, struct mxpool_stats* stats);
/* The device's budget in this process, or 0 after an error. */
MXPOOL_API size_t mxpool_get_budget(int device);

/* On a GPU, `stream` is the cudaStream_t that will use the block, or NULL for the legacy
 * default stream. The host ignores it. A request for 0 bytes gets a block too. */
MXPOOL_API void* mxpool_allocate(struct mxpool_client* client, int device, size_t bytes,
                                 void* stream);
/* Allocates zeroed memory on the host. */
MXPOOL_API void* mxpool_allocate_zeroed(struct mxpool_client* client, size_t bytes);
/* For a caller that cannot fail after a refusal: host memory in a file, and so outside the budget.
 * Without a folder to spill to, the file is in the temporary folder. */
MXPOOL_API void* mxpool_allocate_in_file(struct mxpool_client* client, size_t bytes);
/* `stream` may still be using the block. Returns 1, or 0 for memory that is not the pool's, which
 * it leaves alone. On the host, `client` may be NULL.
 * A second free is the caller's error, since the address may be another block's by then. Until the
 * address is reused, the host ignores a second free: it returns 1 and counts a stale free while a
 * thread's cache holds the block, and otherwise returns 0. So a result of 0 does not prove that the
 * memory came from malloc. */
MXPOOL_API int mxpool_free(struct mxpool_client* client, int device, void* block, void* stream);
/* Says that a GPU's block is used on this stream, which must last until the block is freed. Say so
 * of the block's own stream too, if it lasts: while a stream has such a block, its frees make no
 * driver call. The default stream's never do. */
MXPOOL_API int mxpool_record_stream(int device, void* block, void* stream);
/* The bytes that the live block at this address can hold. Returns 0 for other memory, and on the
 * host for a freed block. */
MXPOOL_API size_t mxpool_block_size(int device, const void* block);

/* Sets the budget, such as "4GiB" or "80%", of the host and of each GPU that a client uses. */
MXPOOL_API int mxpool_set_budget(const char* size);
/* From now on, host requests beyond the budget go to files in this folder. */
MXPOOL_API int mxpool_spill_to(const char* folder);
/* Gives back the cached memory of the host and of each GPU that a client uses. */
MXPOOL_API int mxpool_empty_cache(void);

/* The summary's text is valid until the thread next asks for a summary. The error's text is valid
 * until the thread's next failing call. */
MXPOOL_API const char* mxpool_summary(void);
MXPOOL_API const char* mxpool_last_error(void);
/* Whether the thread's last error was a lack of memory, or of room on the disk to spill to. */
MXPOOL_API int mxpool_was_out_of_memory(void);

#ifdef __cplusplus
}
#endif
