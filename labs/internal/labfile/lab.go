// Package labfile reads a lab file. Parsing never consults the host, so a file
// means the same everywhere.
package labfile

import (
	"net/netip"

	"hydra/gpudirect"
	"hydra/internal/change/policy"
	"hydra/labs/internal/placement"
	"hydra/vf"
	"hydra/vm/guest"
)

// Version is the newest format that this hydra reads.
const Version = 1

// Lab is a checked lab file with its defaults filled in.
type Lab struct {
	Name string
	// Dir is the folder that relative paths start from, and Home is what ~ means.
	Dir, Home string
	// Text is the file as it was read.
	Text     []byte
	Networks []*Network
	VMs      []*VM
	// Hosts is empty for a lab of this machine alone, and for one host's part, which has Here.
	Hosts []*Host
	Here  *Host
	// Elsewhere has the host of each VM that is not Here.
	Elsewhere  map[string]string
	Management Management
	Thresholds gpudirect.Thresholds
}

// Management is the network through which guests reach the host and beyond.
type Management struct {
	Off bool
	// Subnet is set only if the file pins it.
	Subnet netip.Prefix
}

// Device is what a network gives its guests.
type Device string

// The values of a network's device key.
const (
	Auto   Device = "auto"
	VF     Device = "vf"
	Virtio Device = "virtio"
)

// Network is a subnet that guests speak RDMA on.
type Network struct {
	Name   string
	Subnet netip.Prefix
	Device Device
	MTU    int
	// Mode is IPoIB's, or empty for the guest's default.
	Mode   string
	PF     string
	Policy vf.Settings
	// MACs and GUIDs, if set, replace the derived identities.
	MACs, GUIDs policy.Range
	// Spans says that it reaches beyond the guests of one host.
	Spans bool
}

// VM is one guest.
type VM struct {
	Name   string
	Host   string
	Image  Image
	CPUs   int
	Memory uint64
	Disk   uint64 // 0 for the image's size
	// GPUs has a PCI address, or AnyGPU, for each.
	GPUs    []string
	Require placement.Requirement
	NICs    []*NIC

	Firmware string // UEFI, BIOS, or anything else to let hydra choose
	PageSize uint64 // 0 for no huge pages
	Pinning  *bool  // nil to pin only a VM with a GPU

	User     string
	SSHKeys  []Text
	UserData Text
	Stack    *Stack
}

// AnyGPU leaves the choice to hydra.
const AnyGPU = ""

// The firmware that a VM can ask for.
const (
	UEFI = "uefi"
	BIOS = "bios"
)

// Image is a file or, if it has a checksum, a URL.
type Image struct{ Name, Checksum string }

// Text is given in the lab file itself, or in a file that it names.
type Text struct{ Inline, File string }

// Stack is a guest's drivers, with the key of each repository.
type Stack struct {
	guest.Stack
	Keys []Text
}

// NIC is one interface of a guest.
type NIC struct {
	Network *Network
	// Rail counts the VM's interfaces on this network, from 0.
	Rail int
	// Address is set only if the file pins it.
	Address netip.Addr
	PF      string
	// Whole gives the guest the PF itself.
	Whole bool
	// Policy is the network's, with this NIC's own keys and identity over it.
	Policy vf.Settings
}

// Hosts returns the first and last usable addresses of the subnet.
func (n *Network) Hosts() (first, last netip.Addr) {
	broadcast := n.Subnet.Addr().As4()
	for bit := n.Subnet.Bits(); bit < 32; bit++ {
		broadcast[bit/8] |= 0x80 >> (bit % 8)
	}
	return n.Subnet.Addr().Next(), netip.AddrFrom4(broadcast).Prev()
}
