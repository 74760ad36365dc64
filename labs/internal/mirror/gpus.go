package mirror

import (
	"math/bits"
	"slices"

	"github.com/docker/go-units"

	"hydra/topology"
)

// cliques groups NVIDIA's GPUs by host bridge, within which the driver allows
// peer-to-peer traffic on bare metal. A GPU that is alone there gets none.
func cliques(devices []Device) map[*topology.Device]*int {
	gpus := slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return d.Kind != topology.KindGPU || d.VendorID != topology.VendorNVIDIA })
	of, count := map[*topology.Device]*int{}, 0
	for i, gpu := range gpus {
		at := slices.IndexFunc(gpus[:i], func(earlier Device) bool { return sameHostBridge(earlier.Device, gpu.Device) })
		if at < 0 {
			continue
		}
		first := gpus[at].Device
		if of[first] == nil {
			of[first], count = new(count), count+1
		}
		of[gpu.Device] = of[first]
	}
	return of
}

// Window returns the size of a 64-bit window that holds the devices' BARs, or 0
// if the firmware's usual one does.
func Window(devices []Device) uint64 {
	const usual, forTheRest, largestGPU = 32 * units.GiB, 4 * units.GiB, 256 * units.GiB
	total := uint64(forTheRest)
	for _, device := range devices {
		// The window above it also has to hold its neighbours, so it is never an exact fit.
		size := uint64(1)
		for _, bar := range device.BARs {
			if bar.Is64Bit {
				size += bar.Bytes
			}
		}
		if device.BARs == nil && device.Kind == topology.KindGPU {
			size = largestGPU
		}
		// A port's window starts at a multiple of its largest BAR.
		total += powerOfTwo(size)
	}
	if total <= usual {
		return 0
	}
	return powerOfTwo(total)
}

func powerOfTwo(size uint64) uint64 { return 1 << bits.Len64(max(size, 1)-1) }
