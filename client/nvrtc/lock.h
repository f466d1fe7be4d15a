/* The one lock of the NVRTC cache. It is never held during I/O or a compile, and fork() takes it.
 */
#pragma once

void cache_lock(void);
void cache_unlock(void);
