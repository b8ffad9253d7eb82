package cpu

// #cgo LDFLAGS: -ldl
// #include <dlfcn.h>
// #include <stdio.h>
// #include <stdlib.h>
// #include "runtime.h"
//
// static const Variant *list_of(void *library) {
//   setvbuf(stdout, 0, _IOLBF, 0);  // or what a kernel prints is lost when Go exits
//   return ((const Variant *(*)(void))dlsym(library, "tacho_variants"))();
// }
import "C"

import (
	"embed"
	"errors"
	"runtime"
	"unsafe"
)

// Sources are the files of this folder's C code.
//
//go:embed *.c *.h
var Sources embed.FS

// Flags are those that the built-in variants are compiled with, but for less debugging information.
const Flags = "-O2 -g1 -fPIC -std=gnu11 -Wall -fno-strict-aliasing"

// Load returns the variants of a shared library that holds variants.c. It stays loaded for good.
func Load(path string) ([]Variant, error) {
	runtime.LockOSThread() // dlerror's text is the thread's
	defer runtime.UnlockOSThread()
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	library := C.dlopen(name, C.RTLD_NOW|C.RTLD_LOCAL)
	if library == nil {
		return nil, errors.New(C.GoString(C.dlerror()))
	}
	all := listed(C.list_of(library))
	for _, v := range all {
		v.c.guarded = true
	}
	return all, nil
}
