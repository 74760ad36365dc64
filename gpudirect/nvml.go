package gpudirect

import (
	"context"
	"time"
)

// NVMLFacts is what NVIDIA's driver says of itself and its GPUs. An empty or
// nil field is unknown.
type NVMLFacts struct {
	// Unknown says why there are no facts at all.
	Unknown       string `json:"unknown,omitempty"`
	DriverVersion string `json:"driver_version,omitempty"`
	CUDAVersion   string `json:"cuda_version,omitempty"` // the newest that the driver supports
	// GPUs holds the GPUs that were asked about, by PCI address.
	GPUs map[string]NVMLGPU `json:"gpus,omitempty"`
}

// NVMLGPU is what the driver says of one GPU.
type NVMLGPU struct {
	// Unknown says why the driver does not know the GPU, as on vfio-pci.
	Unknown        string  `json:"unknown,omitempty"`
	Name           string  `json:"name,omitempty"`
	UUID           string  `json:"uuid,omitempty"`
	Brand          string  `json:"brand,omitempty"`          // such as geforce, tesla or nvidia
	Architecture   string  `json:"architecture,omitempty"`   // such as ampere
	Virtualization string  `json:"virtualization,omitempty"` // none, passthrough, vgpu or vgpu-host
	BAR1Bytes      *uint64 `json:"bar1_bytes,omitempty"`
	BAR1FreeBytes  *uint64 `json:"bar1_free_bytes,omitempty"`
}

// nvmlTimeout allows for a driver that has to wake eight GPUs.
const nvmlTimeout = 20 * time.Second

// ReadNVML asks this machine's NVIDIA driver about the GPUs at the given PCI
// addresses. It does not fail: a missing or broken library, a driver that does
// not answer before ctx ends or within 20 seconds, and a build without cgo all
// give facts that say why they are unknown.
func ReadNVML(ctx context.Context, addresses []string) NVMLFacts {
	return readNVML(ctx, "libnvidia-ml.so.1", addresses)
}

func readNVML(ctx context.Context, library string, addresses []string) NVMLFacts {
	ctx, cancel := context.WithTimeout(ctx, nvmlTimeout)
	defer cancel()
	answer := make(chan NVMLFacts, 1)
	// A call into C cannot be cancelled, only left behind.
	go func() { answer <- askNVML(library, addresses) }()
	select {
	case facts := <-answer:
		return facts
	case <-ctx.Done():
		return NVMLFacts{Unknown: "the NVIDIA driver did not answer in time"}
	}
}
