package mirror

import (
	"math/bits"
	"slices"

	"github.com/docker/go-units"

	"hydra/topology"
)

// cliques gives a GPUDirect clique number to NVIDIA GPUs that share a host bridge, within which the driver
// allows peer-to-peer traffic on bare metal. A GPU that is alone on its host bridge gets none.
func cliques(devices []Device) map[*topology.Device]*int {
	gpus := slices.DeleteFunc(slices.Clone(devices), func(d Device) bool {
		return d.Kind != topology.KindGPU || d.VendorID != topology.VendorNVIDIA
	})
	cliqueOf := map[*topology.Device]*int{}
	next := 0
	for i, gpu := range gpus {
		at := slices.IndexFunc(gpus[:i], func(earlier Device) bool { return sameHostBridge(earlier.Device, gpu.Device) })
		if at < 0 {
			continue
		}
		first := gpus[at].Device
		if cliqueOf[first] == nil {
			cliqueOf[first] = new(next)
			next++
		}
		cliqueOf[gpu.Device] = cliqueOf[first]
	}
	return cliqueOf
}

// Window returns the size of a 64-bit MMIO window that holds the devices' BARs, or 0 if the firmware's default
// window is large enough.
func Window(devices []Device) uint64 {
	const (
		firmwareDefault = 32 * units.GiB
		emulatedDevices = 4 * units.GiB
		// largestGPU is assumed for a GPU whose BARs are not known.
		largestGPU = 256 * units.GiB
	)
	total := uint64(emulatedDevices)
	for _, device := range devices {
		// Starting at 1 rounds an exact power of two up, since the window above a device also holds its neighbours.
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
	if total <= firmwareDefault {
		return 0
	}
	return powerOfTwo(total)
}

// powerOfTwo rounds a size up to a power of two.
func powerOfTwo(size uint64) uint64 { return 1 << bits.Len64(max(size, 1)-1) }
