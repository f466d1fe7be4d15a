/* What the preload library's three files for NVRTC share. nvrtc.c has the overview. */
#pragma once

#include <dlfcn.h>

#include "client/preload/nvrtc_api.h"

#pragma weak dl_iterate_phdr
#pragma weak dlclose
#pragma weak dlerror
#pragma weak dlopen

/* The symbol versions of the NVRTCs that are wrapped. nvrtc.map must list the same. */
#define NVRTC_VERSIONS(X)                                                                          \
    X(12, "libnvrtc.so.12")                                                                        \
    X(13, "libnvrtc.so.13")                                                                        \
    X(alt12, "libnvrtc.alt.so.12")                                                                 \
    X(alt13, "libnvrtc.alt.so.13")

/* Of the next library that has a dlsym(). It takes this library for its caller. */
void *next_dlsym(void *handle, const char *name);

ElfObject object_make(uintptr_t base, const char *path, const ElfW(Phdr) * segments, size_t count);
ElfObject object_from_info(const struct dl_phdr_info *info);
/* Finds the object that holds `address`. */
bool object_find(const void *address, ElfObject *object);
/* Of any version, wrapped or not. */
bool object_is_nvrtc(const ElfObject *object);

/* Registers an NVRTC if it is new. NULL if it cannot be wrapped. */
const Nvrtc *nvrtc_get(const ElfObject *object);
/* The NVRTC that made a program, or NULL if that is not known. */
const Nvrtc *nvrtc_of_program(const void *program);
int nvrtc_call(const Nvrtc *nvrtc, NvrtcFunction function, void *const arguments[6]);

/* What dlsym() should return in place of NVRTC's function, or NULL to leave the call alone. */
void *nvrtc_wrapper_find(void *handle, const char *name, const void *caller);
