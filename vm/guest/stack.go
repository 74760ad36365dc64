package guest

import (
	"strconv"
	"strings"
)

// The values of a Stack's fields.
const (
	Inbox       = "inbox"
	DOCA        = "doca"
	OFED        = "mlnx_ofed"
	Open        = "open"
	Proprietary = "proprietary"
	None        = "none"
	// Unsigned is the Key of a repository that is trusted without one.
	Unsigned = "none"
)

// Stack is the drivers to install in a guest.
type Stack struct {
	RDMA   string // Inbox, DOCA or OFED
	Driver string // Open, Proprietary or None
	// CUDA is None, "latest", or a version such as 12.8.
	CUDA         string
	Repositories []Repository
	// These replace the usual packages of a step.
	RDMAPackages, DriverPackages, CUDAPackages []string
}

// Repository is where apt or dnf finds packages.
type Repository struct {
	URL string
	// Suite is what follows the URL in an apt source; empty for a flat repository.
	Suite string
	// Key is a URL, an armoured key, or Unsigned.
	Key string
}

var driverPackage = map[string]string{Open: "nvidia-open", Proprietary: "cuda-drivers"}

// install adds the calls that install the stack. The RDMA stack must come before the GPU's driver, because
// nvidia-peermem is built with the driver, and is a stub that fails to load unless the RDMA stack was there
// at that time (nv_mem_client_init in NVIDIA's nvidia-peermem.c).
func (s *Stack) install(run *calls) {
	step := func(name, what string, words ...string) {
		run.add(append([]string{"stack_step", name, what}, words...)...)
	}
	withPackages := func(own []string, usual string, words ...string) []string {
		if len(own) > 0 {
			return append(words, own...)
		}
		return append(words, usual)
	}
	run.add("forget_repositories", strconv.Itoa(len(s.Repositories)))
	for i, repository := range s.Repositories {
		name := "hydra" + strconv.Itoa(i+1)
		step("repository-"+name, "adding a package repository", "add_repository", name, repository.URL, repository.Suite, repository.Key)
	}
	const installingRDMA = "installing the RDMA stack"
	switch s.RDMA {
	case Inbox:
		step("rdma", installingRDMA, append([]string{"inbox_rdma"}, s.RDMAPackages...)...)
	case DOCA:
		step("rdma", installingRDMA, withPackages(s.RDMAPackages, "doca-ofed", "vendor_rdma")...)
	case OFED:
		step("rdma", installingRDMA, withPackages(s.RDMAPackages, "mlnx-ofed-all", "vendor_rdma")...)
	}
	if s.Driver != None {
		step("driver", "installing the NVIDIA driver", withPackages(s.DriverPackages, driverPackage[s.Driver], "gpu_driver", s.Driver)...)
	}
	if s.CUDA != None {
		usual := strings.TrimSuffix("cuda-toolkit-"+strings.ReplaceAll(s.CUDA, ".", "-"), "-latest")
		step("cuda", "installing CUDA", withPackages(s.CUDAPackages, usual, "install_packages")...)
	}
	// Only the open driver has DMA-BUF, which is all that the inbox stack needs.
	if s.Driver == Proprietary || (s.Driver == Open && s.RDMA != Inbox) {
		step("peermem", "loading nvidia-peermem", "peermem")
	} else {
		run.add("no_peermem")
	}
}
