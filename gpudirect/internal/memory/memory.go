// Package memory allocates host or GPU memory, and registers it by a named route.
package memory

import (
	"cmp"
	"errors"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"hydra/gpudirect/internal/cuda"
	"hydra/gpudirect/internal/verbs"
)

// The routes by which a NIC reaches memory.
const (
	Host    = "host"
	Peermem = "peermem"
	DMABUF  = "dmabuf"
)

// gpuPage is what GPU memory is rounded up to, so that it can be exported.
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

// Allocate takes a GPU's PCI address unless the route is Host.
func Allocate(route, gpu string, length int) (*Buffer, error) {
	b := &Buffer{length: length, dmabuf: verbs.NoDMABUF}
	if err := b.allocate(route, gpu); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Buffer) allocate(route, gpu string) (err error) {
	if route == Host {
		if b.host, err = unix.Mmap(-1, 0, b.length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON); err == nil {
			b.address, b.cleanups = uintptr(unsafe.Pointer(&b.host[0])), []func(){func() { _ = unix.Munmap(b.host) }}
		}
		return err
	}
	if b.gpu, err = cuda.Open(gpu); err != nil {
		return err
	}
	b.cleanups, b.length = []func(){b.gpu.Close}, (b.length+gpuPage-1)/gpuPage*gpuPage
	if b.address, err = b.gpu.Allocate(b.length); err != nil {
		return err
	}
	if b.cleanups = append(b.cleanups, func() { b.gpu.Free(b.address) }); route != DMABUF {
		return nil
	}
	if b.dmabuf, err = b.gpu.Export(b.address, b.length); err == nil {
		b.cleanups = append(b.cleanups, func() { unix.Close(b.dmabuf) })
	}
	return err
}

// Close frees it.
func (b *Buffer) Close() {
	for _, cleanup := range slices.Backward(b.cleanups) {
		cleanup()
	}
}

// Register lends it to a device.
func (b *Buffer) Register(device *verbs.Device, relaxedOrdering bool) (verbs.Region, error) {
	return device.Register(b.address, b.length, b.dmabuf, relaxedOrdering)
}

// Write fills its start.
func (b *Buffer) Write(data []byte) error {
	if b.gpu != nil {
		return b.gpu.Write(b.address, data)
	}
	copy(b.host, data)
	return nil
}

// Read copies its start.
func (b *Buffer) Read(data []byte) error {
	if b.gpu != nil {
		return b.gpu.Read(b.address, data)
	}
	copy(data, b.host)
	return nil
}

// Trouble is an error in words that cross from one process to another.
type Trouble struct {
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
	Errno string `json:"errno,omitempty"`
	// Findings are the doctor's codes that may say more, likeliest first.
	Findings []string `json:"findings,omitempty"`
	// Unanswered says that the peer stayed silent.
	Unanswered bool `json:"unanswered,omitempty"`
}

func (t *Trouble) Error() string { return t.Cause }

// refusedByNVIDIA is the kernel's own ENOTSUPP.
const refusedByNVIDIA = syscall.Errno(524)

// Explain gives an error of this package or those below it its likely cause.
func Explain(route string, err error) *Trouble {
	trouble := &Trouble{Cause: err.Error(), Fix: "see the end of `dmesg`"}
	say := func(cause, fix string, findings ...string) {
		trouble.Cause, trouble.Fix, trouble.Findings = cause+" ("+err.Error()+")", fix, findings
	}
	errno, hasErrno := errors.AsType[syscall.Errno](err)
	if hasErrno {
		trouble.Errno = cmp.Or(unix.ErrnoName(errno), "ENOTSUPP")
	}
	completion, _ := errors.AsType[*verbs.CompletionError](err)
	call, _ := errors.AsType[*verbs.Error](err)
	_, inCUDA := errors.AsType[*cuda.Error](err)
	switch {
	case errors.Is(err, verbs.ErrNoLibrary), errors.Is(err, verbs.ErrNoDevice):
		trouble.Fix, trouble.Findings = "install rdma-core and its providers", []string{"providers"}
	case errors.Is(err, verbs.ErrPortDown):
		trouble.Fix = "check the cable and, on InfiniBand, the subnet manager"
	case errors.Is(err, cuda.ErrNoLibrary), inCUDA:
		trouble.Fix, trouble.Findings = "check NVIDIA's driver with `nvidia-smi`", []string{"gpu-driver"}
	case errors.Is(err, cuda.ErrIntegrated):
		trouble.Fix = "register pinned host memory instead"
	case errors.Is(err, cuda.ErrNoDMABUF):
		trouble.Fix, trouble.Findings = "use NVIDIA's open modules on a data-centre or professional GPU", []string{"gpu-class", "dmabuf"}
	case completion != nil && completion.Unanswered():
		say("the peer did not answer", "check that it still runs, and that the MTU is the same along the path")
		trouble.Unanswered = true
	case completion != nil && completion.Refused():
		say("a NIC could not reach the memory", "check ACS and the IOMMU with `hydra doctor` on the host")
	case call != nil && call.Call == "ibv_modify_qp":
		say("there is no RDMA route to the peer", "check that both sides have an address in one subnet")
	case errno == syscall.EACCES || errno == syscall.ENOENT:
		say("the device cannot be opened", "load ib_uverbs, and check the permissions in /dev/infiniband")
	case route == Host && (errno == syscall.ENOMEM || errno == syscall.EPERM):
		say("too little memory may be locked", "raise the limit (`ulimit -l`)", "memlock")
	case errno == syscall.ENOMEM:
		say("BAR1 or the limit on locked memory is used up", "end other jobs on the GPU, or raise `ulimit -l`", "bar1", "memlock")
	case route == Peermem && errno == syscall.EFAULT:
		say("no peer-memory module claimed the GPU's address", "load nvidia-peermem", "gpu-class", "peermem")
	case route == DMABUF && errno == refusedByNVIDIA:
		say("NVIDIA's driver refused to attach the NIC", "look for `dma-buf attach failed` in `dmesg`; the two may need one PCIe switch", "gpu-nic-path")
	case route == DMABUF && (errno == syscall.EOPNOTSUPP || errno == syscall.EPROTONOSUPPORT || errno == syscall.ENOSYS):
		say("the device's provider or the kernel has no DMA-BUF", "use Linux 5.12 and rdma-core 34 with a NIC that has it, or nvidia-peermem", "dmabuf")
	}
	return trouble
}
