package topology

import (
	"regexp"
	"strings"
)

// GPUClass tells whether NVIDIA's driver offers GPUDirect RDMA on a model of GPU.
type GPUClass int

// The classes of GPU.
const (
	// GPUUnknown is another vendor's GPU, or a model that hydra does not know.
	GPUUnknown GPUClass = iota
	// GPUCapable is a data-centre or professional GPU.
	GPUCapable
	// GPUGeForce is a consumer GPU.
	GPUGeForce
	// GPUIntegrated shares the host's memory, as the GB10 does.
	GPUIntegrated
)

// LacksGPUDirect says whether the class is known to have no GPUDirect RDMA.
func (c GPUClass) LacksGPUDirect() bool { return c == GPUGeForce || c == GPUIntegrated }

// classByID gives the class by device ID, for a host whose pci.ids is absent or older than its GPU.
var classByID = map[uint16]GPUClass{
	0x2203: GPUGeForce, 0x2204: GPUGeForce, 0x2684: GPUGeForce, 0x2b85: GPUGeForce, 0x2b87: GPUGeForce, 0x2c02: GPUGeForce,
	0x1eb8: GPUCapable, 0x20b0: GPUCapable, 0x20b2: GPUCapable, 0x20b5: GPUCapable, 0x2230: GPUCapable, 0x2330: GPUCapable,
	0x2331: GPUCapable, 0x2321: GPUCapable, 0x233b: GPUCapable, 0x2335: GPUCapable, 0x2342: GPUCapable, 0x26b9: GPUCapable,
	0x2901: GPUCapable, 0x2bb1: GPUCapable,
	0x2e12: GPUIntegrated,
}

var (
	consumerName     = regexp.MustCompile(`(?i)GeForce|TITAN|\bRTX [2-5]0[5-9]0\b`)
	integratedName   = regexp.MustCompile(`\bGB10\b`)
	professionalName = regexp.MustCompile(`(?i)Tesla|Quadro|\bRTX (A\d|PRO |\d[05]00\b)|^\w+GL\b|` + // product lines
		`\b([ABHL]\d{1,3}[GSX]?|T4|[PV]100S?|G[BH][23]00)\b`) // data-centre models
)

// GPUClass returns a GPU's class, from its name or else its device ID. Names that the
// caller has from the driver are tried before the one from pci.ids.
func (d *Device) GPUClass(names ...string) GPUClass {
	if d.VendorID != VendorNVIDIA && d.VendorID != 0 {
		return GPUUnknown
	}
	for _, name := range append(names, d.Name) {
		name = strings.TrimSpace(name)
		switch {
		case consumerName.MatchString(name):
			return GPUGeForce
		case integratedName.MatchString(name):
			return GPUIntegrated
		case professionalName.MatchString(name):
			return GPUCapable
		}
	}
	return classByID[d.DeviceID]
}
