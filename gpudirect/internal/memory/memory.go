// Package memory allocates host or GPU memory, and registers it by a named route.
package memory

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"hydra/gpudirect/internal/cuda"
	"hydra/gpudirect/internal/verbs"
)

// Route is the way by which a NIC reaches memory.
type Route string

// The routes. Peermem and DMABUF lead to GPU memory.
const (
	Host    Route = "host"
	Peermem Route = "peermem"
	DMABUF  Route = "dmabuf"
)

// gpuPage is the size of a page of GPU memory. Only whole pages can be exported as a DMA-BUF.
const gpuPage = 2 << 20

// Buffer is memory for one route. Close it after the devices that it is registered with.
type Buffer struct {
	address  uintptr
	length   int
	host     []byte
	gpu      *cuda.GPU
	dmabuf   int
	cleanups []func()
}

// Allocate returns a buffer in host memory or, for any other route, on the GPU at a PCI address.
func Allocate(route Route, gpu string, length int) (*Buffer, error) {
	b := &Buffer{length: length, dmabuf: verbs.NoDMABUF}
	var err error
	if route == Host {
		err = b.allocateOnHost()
	} else {
		err = b.allocateOnGPU(route, gpu)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Buffer) allocateOnHost() (err error) {
	if b.host, err = unix.Mmap(-1, 0, b.length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON); err != nil {
		return err
	}
	b.address = uintptr(unsafe.Pointer(&b.host[0]))
	b.cleanups = append(b.cleanups, func() { _ = unix.Munmap(b.host) })
	return nil
}

func (b *Buffer) allocateOnGPU(route Route, gpu string) (err error) {
	if b.gpu, err = cuda.Open(gpu); err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, b.gpu.Close)
	b.length = (b.length + gpuPage - 1) / gpuPage * gpuPage
	if b.address, err = b.gpu.Allocate(b.length); err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, func() { b.gpu.Free(b.address) })
	if route != DMABUF {
		return nil
	}
	if b.dmabuf, err = b.gpu.Export(b.address, b.length); err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, func() { unix.Close(b.dmabuf) })
	return nil
}

// Close frees the buffer.
func (b *Buffer) Close() {
	for _, cleanup := range slices.Backward(b.cleanups) {
		cleanup()
	}
}

// Register registers the buffer with an RDMA device, so that peers can read and write it.
func (b *Buffer) Register(device *verbs.Device, relaxedOrdering bool) (verbs.Region, error) {
	return device.Register(b.address, b.length, b.dmabuf, relaxedOrdering)
}

// Write copies data to the start of the buffer.
func (b *Buffer) Write(data []byte) error {
	if b.gpu != nil {
		return b.gpu.Write(b.address, data)
	}
	copy(b.host, data)
	return nil
}

// Read fills data from the start of the buffer.
func (b *Buffer) Read(data []byte) error {
	if b.gpu != nil {
		return b.gpu.Read(b.address, data)
	}
	copy(data, b.host)
	return nil
}
