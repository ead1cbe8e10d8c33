/* SPDX-License-Identifier: GPL-2.0-or-later */

/* What a mapping shows, where other processes can have the same pages. */

#ifndef PAGELAB_OBJECTS_H
#define PAGELAB_OBJECTS_H

#include "pub_tool_basics.h"

/* Linux ignores it, and the dynamic linker sets it on every mapping of a module's file. */
enum { MAP_MODULE = 0x800 };

typedef enum { OBJECT_NONE, OBJECT_ANONYMOUS, OBJECT_SEGMENT, OBJECT_MEMORY, OBJECT_FILE, OBJECT_CODE } ObjectKind;

typedef struct {
    ObjectKind kind;
    /* The same in every process that maps it; 0 if only forks share it. */
    ULong id, offset;
} Object;

static inline Bool is_shared_memory(Object object)
{
    return object.kind == OBJECT_ANONYMOUS || object.kind == OBJECT_SEGMENT || object.kind == OBJECT_MEMORY;
}

Object object_of_file(ObjectKind kind, ULong device, ULong inode, ULong offset);
/* For a call that has succeeded, by its arguments. */
Object object_of_mmap(const UWord *args);
Object object_of_shmat(const UWord *args);
/* The length of the System V segment that is attached at an address, or 0. */
SizeT segment_length(Addr start);

#endif
