package doctor

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/docker/go-units"

	"hydra/internal/base/optional"
	"hydra/internal/base/text"
	"hydra/internal/host/software"
	"hydra/topology"
	"hydra/vf"
)

const gpuModelFile = "proc/driver/nvidia/gpus/*/information"

// nameFromDriver returns what NVIDIA's driver calls a GPU, or "".
func (e *exam) nameFromDriver(gpu *topology.Device) string {
	_, rest, _ := strings.Cut(e.text("proc/driver/nvidia/gpus/"+gpu.Address+"/information"), "Model:")
	model, _, _ := strings.Cut(rest, "\n")
	return cmp.Or(e.NVML.GPUs[gpu.Address].Name, strings.TrimSpace(model))
}

func (e *exam) modelOf(gpu *topology.Device) string {
	return cmp.Or(e.nameFromDriver(gpu), gpu.Name, fmt.Sprintf("%04x:%04x", gpu.VendorID, gpu.DeviceID))
}

func (e *exam) classOf(gpu *topology.Device) topology.GPUClass {
	facts := e.NVML.GPUs[gpu.Address]
	if facts.Virtualization == "vgpu" {
		return topology.GPUUnknown // only some vGPU profiles have GPUDirect RDMA
	}
	return gpu.GPUClass(e.nameFromDriver(gpu), facts.Brand)
}

func (e *exam) whyNoGPUDirect(gpu *topology.Device) string {
	if e.classOf(gpu) == topology.GPUIntegrated {
		return "The GB10 shares the host's memory, and has no GPUDirect RDMA"
	}
	return "GeForce cards have no GPUDirect RDMA on stock drivers"
}

var gpuClassCheck = Check{
	Code:    "gpu-class",
	Passes:  "the GPU's model has GPUDirect RDMA",
	Symptom: "`Couldn't allocate MR` on a correct set-up",
	Reads:   []string{gpuModelFile},
	up:      upNotes,
	run:     checkGPUClass,
}

func checkGPUClass(e *exam) {
	for _, gpu := range e.gpus {
		switch class := e.classOf(gpu); {
		case class.LacksGPUDirect():
			wanted := len(e.hcas) > 0 && (e.Lab == nil || e.Lab.RequiresGPUDirect)
			e.failIf(wanted, gpu.Address, e.whyNoGPUDirect(gpu)+"; RDMA through host memory still works").
				because("the model is %s", e.modelOf(gpu)).
				fix("# no setting changes this: use a professional or data-centre GPU, or stay with host memory").unfixable()
		case class == topology.GPUCapable:
			e.pass(gpu.Address, "%s", e.modelOf(gpu))
		default:
			e.unknown(gpu.Address, "hydra does not know what the "+e.modelOf(gpu)+" offers")
		}
	}
}

var hardwareCheck = Check{
	Code:    "hardware",
	Passes:  "there is an RDMA NIC",
	Symptom: "Nothing; a host without one can use SoftRoCE",
	run:     checkHardware,
}

func checkHardware(e *exam) {
	switch reason := e.lacks(topology.FactInterfaces); {
	case e.lacks(topology.FactDevices) != "":
		e.unknown(wholeHost, e.lacks(topology.FactDevices))
	case len(e.hcas) > 0:
		e.pass(wholeHost, "%s, %s", text.Count(len(e.gpus), "GPU"), text.Count(len(e.hcas), "RDMA NIC"))
	case reason != "":
		e.unknown(wholeHost, reason)
	default:
		e.add(Pass, wholeHost, "there is no RDMA NIC; SoftRoCE gives RDMA in software, never GPUDirect").
			because("%s, %s without RDMA", text.Count(len(e.gpus), "GPU"), text.Count(len(e.nics), "NIC")).fix("sudo hydra softroce up")
	}
}

func (e *exam) nvidiaGPUs() []*topology.Device {
	return only(e.gpus, func(gpu *topology.Device) bool { return gpu.VendorID == topology.VendorNVIDIA })
}

var gpuDriverCheck = Check{
	Code:    "gpu-driver",
	Passes:  "NVIDIA's driver runs the GPU",
	Symptom: "`nvidia-smi` fails",
	Reads:   []string{gpuDriverFiles, osRelease},
	run:     checkGPUDriver,
}

func checkGPUDriver(e *exam) {
	version, kind := e.nvidiaDriver()
	for _, gpu := range e.nvidiaGPUs() {
		switch {
		case e.isForGuests(gpu):
		case e.lacksDriver(gpu):
			fix := "# install the RDMA stack first, if you want nvidia-peermem\n" + e.install("nvidia-open", "nvidia-open")
			switch {
			case vf.IsVFIO(gpu.Driver):
				fix = "# it is set aside for VMs: use --role hypervisor, or take it from vfio-pci"
			case version != "":
				fix = "sudo dmesg | grep NVRM # the driver is loaded, and has not taken this GPU"
			case isBeforeTuring(gpu):
				fix = e.install("cuda-drivers", "cuda-drivers")
			}
			e.failIf(len(e.hcas) > 0, gpu.Address, "the GPU lacks NVIDIA's driver").
				because("its driver is %s", cmp.Or(gpu.Driver, "none")).
				fix(fix).reboot()
		case strings.Contains(strings.ToLower(e.NVML.Unknown), "mismatch"):
			e.fail(wholeHost, "NVIDIA's libraries and its loaded driver are of different versions").
				because("%s", e.NVML.Unknown).
				fix("sudo reboot").reboot()
		case version == "":
			e.unknown(gpu.Address, e.absent("proc/driver/nvidia/version"))
		default:
			nvml := cmp.Or(e.NVML.Unknown, "CUDA "+cmp.Or(e.NVML.CUDAVersion, "unknown"))
			e.pass(gpu.Address, "%s modules %s; NVML: %s", cmp.Or(kind, "kernel"), version, nvml)
		}
	}
}

// bar1 returns the size of a GPU's second memory region, or 0. That region has the index 2 where the first is
// 64 bits wide.
func bar1(gpu *topology.Device) uint64 {
	var largest uint64
	for _, bar := range gpu.BARs {
		if bar.Index == 1 || bar.Index == 2 {
			largest = max(largest, bar.Bytes)
		}
	}
	if largest == 0 && len(gpu.BARs) == 1 && gpu.BARs[0].Prefetchable {
		return gpu.BARs[0].Bytes
	}
	return largest
}

var bar1Check = Check{
	Code:    "bar1",
	Passes:  "BAR1 has room for large buffers",
	Symptom: "Only large buffers fail to register",
	Reads:   []string{eachFunction + "resource", gpuModelFile},
	up:      upNotes,
	run:     checkBAR1,
}

func checkBAR1(e *exam) {
	for _, gpu := range e.nvidiaGPUs() {
		facts := e.NVML.GPUs[gpu.Address]
		total := optional.Or(facts.BAR1Bytes, bar1(gpu))
		switch free := facts.BAR1FreeBytes; {
		case e.classOf(gpu).LacksGPUDirect() || e.unassignedBAR(gpu) != "":
		case total == 0:
			e.unknown(gpu.Address, cmp.Or(e.lacks(topology.FactBARs), "the source does not show the size of BAR1"))
		case total <= 256*units.MiB:
			e.warn(gpu.Address, "BAR1 is small, so only small GPU buffers can be registered").because("BAR1 is %s", size(total)).
				fix("# turn on Above 4G Decoding and Resizable BAR in the BIOS; " +
					"on a workstation card, choose its compute mode with NVIDIA's Display Mode Selector").reboot()
		case free != nil && *free < total/10:
			e.warn(gpu.Address, "BAR1 is nearly used up").
				because("%s of %s is free", size(*free), size(total)).
				fixEach("nvidia-smi -i $d").
				fix("# end the jobs that it lists")
		default:
			e.pass(gpu.Address, "BAR1 is %s", size(total))
		}
	}
}

// unassignedBAR returns the evidence that a GPU's memory found no address, or "".
func (e *exam) unassignedBAR(gpu *topology.Device) string {
	regions := e.regions(gpu)
	for index, region := range regions[:min(len(regions), 6)] {
		if region.isUnassigned() {
			return fmt.Sprintf("BAR %d of %s has no address", index, gpu.Address)
		}
	}
	if gpu.VendorID == topology.VendorNVIDIA && len(regions) >= 6 && bar1(gpu) == 0 {
		return "BAR1 of " + gpu.Address + " is empty in its resource file"
	}
	if gpu.Driver == "" {
		return e.logged(software.InvalidBAR, "")
	}
	return ""
}

var barsAssignedCheck = Check{
	Code:    "gpu-bars",
	Passes:  "the GPU's memory has addresses",
	Symptom: "`BAR 1: no space`; `PCI I/O region ... is invalid`",
	Reads:   []string{eachFunction + "resource", osRelease},
	up:      upRefuses,
	run:     checkBARsAssigned,
}

func checkBARsAssigned(e *exam) {
	for _, gpu := range e.gpus {
		switch evidence := e.unassignedBAR(gpu); {
		case evidence != "" && e.Role == Guest:
			e.fail(gpu.Address, "the guest's 64-bit window is too small for the GPU").because("%s", evidence).
				fix("# on the host: attach it before boot, with UEFI and the host's address bits; " +
					"`hydra vm xml` shows such a domain").reboot()
		case evidence != "":
			e.fail(gpu.Address, "the firmware found no room for the GPU's memory").because("%s", evidence).
				fix("# turn on Above 4G Decoding in the BIOS, or:", e.kernelArguments("pci=realloc")).reboot()
		case gpu.BARs == nil:
			e.unknown(gpu.Address, cmp.Or(e.lacks(topology.FactBARs), "the source shows no BAR of it"))
		default:
			e.pass(gpu.Address, "each has an address")
		}
	}
}

var gpuResetCheck = Check{
	Code:    "gpu-reset",
	Passes:  "the GPU answers",
	Symptom: "A freeze when a guest shuts down; `stuck in D3`",
	Reads:   []string{eachFunction + "{config,power_state,reset_method}"},
	up:      upRefuses,
	run:     checkGPUReset,
}

func checkGPUReset(e *exam) {
	for _, gpu := range e.gpus {
		config, power := e.bytes(pciFile(gpu, "config")), e.text(pciFile(gpu, "power_state"))
		advice := []string{
			"echo 'options vfio-pci disable_idle_d3=1' | sudo tee /etc/modprobe.d/vfio-d3.conf",
			"# then power the host off and on; boot its guests with UEFI",
		}
		if e.Role != Hypervisor {
			advice = []string{"# power the host off and on; if it recurs, check the GPU's power cables and riser"}
		}
		switch log := e.logged(software.StuckGPU, gpu.Address); {
		case strings.HasPrefix(string(config), "\xff\xff\xff\xff") || power == "error":
			e.fail(gpu.Address, "the GPU does not answer, as after a failed reset").
				because("its configuration space reads as ones, or its power state is error").fix(advice...).reboot()
		case log != "":
			e.warn(gpu.Address, "the GPU has failed to wake or reset since boot").because("%s", log).fix(advice...).reboot()
		case config == nil:
			e.unknown(gpu.Address, e.absent(pciFile(gpu, "config")))
		default:
			e.pass(gpu.Address, "it answers; its ways to reset: %s", cmp.Or(e.text(pciFile(gpu, "reset_method")), "not shown"))
		}
	}
}

// isBeforeTuring says whether an NVIDIA GPU is older than Turing. NVIDIA gives out device IDs in rising order.
func isBeforeTuring(gpu *topology.Device) bool { return gpu.DeviceID != 0 && gpu.DeviceID < 0x1e00 }
