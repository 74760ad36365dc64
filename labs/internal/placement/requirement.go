package placement

import (
	"cmp"
	"fmt"
	"strings"

	"hydra/topology"
)

// Requirement is what a GPU and the port that serves it must offer.
type Requirement struct {
	// Path is the farthest that the two may be apart. If it is empty, any path will do.
	Path topology.Path
	// GPUDirect requires a GPU and a NIC that support GPUDirect RDMA, and are near enough for NCCL to use it.
	GPUDirect bool
}

func (r Requirement) String() string {
	var parts []string
	if r.GPUDirect {
		parts = append(parts, "GPUDirect")
	}
	if r.Path != "" {
		parts = append(parts, "a path of "+string(r.Path)+" or nearer")
	}
	return strings.Join(parts, " and ")
}

// Unmet says why a GPU and a port do not meet the requirement. It returns "" if they do.
func (r Requirement) Unmet(gpu *topology.Device, port Port) string {
	if r == (Requirement{}) {
		return ""
	}
	route := topology.RouteBetween(gpu, port.Device)
	path := cmp.Or(string(route.Path), "unknown")
	switch {
	case r.Path != "" && r.Path != topology.SYS && route.Path.Distance() > r.Path.Distance():
		return "their path is " + path
	case !r.GPUDirect:
		return ""
	case !port.RDMA:
		return "that NIC has no RDMA of its own"
	case gpu.GPUClass().LacksGPUDirect():
		return "NVIDIA's driver offers no GPUDirect RDMA on that GPU"
	case route.NCCLNearEnough == nil || !*route.NCCLNearEnough:
		return fmt.Sprintf("their path is %s, on which NCCL does not use GPUDirect", path)
	}
	return ""
}
