// Package gpumodel tells from a GPU's model whether NVIDIA's driver offers
// GPUDirect RDMA on it.
package gpumodel

import (
	"regexp"
	"strings"

	"hydra/topology"
)

// NVIDIA is that vendor's PCI ID.
const NVIDIA = 0x10de

// Class is a family of GPUs.
type Class int

// The classes.
const (
	Unknown Class = iota
	// Capable GPUs are the data-centre and professional ones.
	Capable
	GeForce
	// Integrated GPUs share the host's memory, as the GB10 does.
	Integrated
)

// Lacks says whether the class is known to have no GPUDirect RDMA.
func (c Class) Lacks() bool { return c == GeForce || c == Integrated }

// byID serves a host whose pci.ids is absent, or older than its GPU.
var byID = map[uint16]Class{
	0x2203: GeForce, 0x2204: GeForce, 0x2684: GeForce, 0x2b85: GeForce, 0x2b87: GeForce, 0x2c02: GeForce, 0x2e12: Integrated,
	0x1eb8: Capable, 0x20b0: Capable, 0x20b2: Capable, 0x20b5: Capable, 0x2230: Capable, 0x2330: Capable, 0x2331: Capable,
	0x2321: Capable, 0x233b: Capable, 0x2335: Capable, 0x2342: Capable, 0x26b9: Capable, 0x2901: Capable, 0x2bb1: Capable,
}

var (
	consumer     = regexp.MustCompile(`(?i)GeForce|TITAN|\bRTX [2-5]0[5-9]0\b`)
	integrated   = regexp.MustCompile(`\bGB10\b`)
	professional = regexp.MustCompile(`(?i)Tesla|Quadro|\bRTX (A\d|PRO |\d[05]00\b)|^\w+GL\b|\b([ABHL]\d{1,3}[GSX]?|T4|[PV]100S?|G[BH][23]00)\b`)
)

// Of takes any names that the driver gives the GPU, which it believes first.
func Of(gpu *topology.Device, names ...string) Class {
	if gpu.VendorID != NVIDIA && gpu.VendorID != 0 {
		return Unknown
	}
	for _, name := range append(names, gpu.Name) {
		switch name = strings.TrimSpace(name); {
		case consumer.MatchString(name):
			return GeForce
		case integrated.MatchString(name):
			return Integrated
		case professional.MatchString(name):
			return Capable
		}
	}
	return byID[gpu.DeviceID]
}

// BeforeTuring goes by the device ID, which NVIDIA gives out in order.
func BeforeTuring(gpu *topology.Device) bool { return gpu.DeviceID != 0 && gpu.DeviceID < 0x1e00 }
