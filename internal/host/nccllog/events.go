package nccllog

import (
	"regexp"
	"strings"
	"sync"
)

// Event is a kind of line in NCCL's log.
type Event string

// How a connection between two ranks carries its data.
const (
	ViaGPUDirect    Event = "via GPUDirect RDMA"
	SendStaged      Event = "sent by RDMA from host memory"
	ReceiveStaged   Event = "received by RDMA into host memory"
	ViaSockets      Event = "via TCP"
	ViaOtherNetwork Event = "via another network plugin"
	ViaThisMachine  Event = "via NVLink, PCIe or shared memory"
)

// Why NCCL took a slower way.
const (
	ChoseSockets   Event = "chose TCP"
	RDMATurnedOff  Event = "NCCL_IB_DISABLE is set"
	NoLibrary      Event = "no libibverbs"
	NoDevice       Event = "no RDMA device"
	GDRTurnedOff   Event = "NCCL_NET_GDR_LEVEL forbids it"
	CannotRegister Event = "no way to register GPU memory"
	TooFar         Event = "GPU and NIC too far apart"
)

// What failed.
const (
	RetriesExceeded   Event = "a transfer got no answer"
	ProtectionError   Event = "a transfer could not reach memory"
	TransferFailed    Event = "a transfer failed"
	CannotConnect     Event = "a queue pair could not connect"
	CannotLock        Event = "memory could not be locked"
	RegistrationError Event = "memory could not be registered"
	PortError         Event = "a port went down"
	NoInterface       Event = "no interface to start on"
	PeerUnreachable   Event = "a rank could not be reached"
	NoSharedMemory    Event = "too little shared memory"
	FabricNotReady    Event = "the NVSwitch fabric is not ready"
	DriverTooOld      Event = "the driver is too old"
	DuplicateGPU      Event = "two ranks on one GPU"
	OtherWarning      Event = "another warning"
)

// wording is one way in which NCCL logs an event.
type wording struct {
	event   Event
	pattern *regexp.Regexp
}

// wordings are tried in order. Each pattern starts with plain text, which is searched for first.
var wordings = sync.OnceValue(func() []wording {
	const completion = `Got completion .*\b(error|status)[ =]\(?`
	says := func(event Event, pattern string) wording { return wording{event, regexp.MustCompile(pattern)} }
	return []wording{
		says(ViaThisMachine, ` via (P2P|SHM|direct shared memory)`),
		says(ChoseSockets, `Using network Socket`),
		says(RDMATurnedOff, `NCCL_IB_DISABLE set by environment to [1-9]`),
		says(NoLibrary, `Failed to open libibverbs`),
		// From 2.30, NCCL logs each name that it tries, and this is the last. The first is missing on most machines.
		says(NoLibrary, ` not open libibverbs\.so\.1`),
		says(NoDevice, `NET/IB ?: No device found`),
		says(GDRTurnedOff, `NCCL_NET_GDR_LEVEL set by environment to (LOC|0)`),
		says(CannotRegister, `GPU Direct RDMA Disabled for HCA`),
		says(TooFar, `GPU Direct RDMA Disabled for GPU .*distance`),
		says(RetriesExceeded, completion+`(12\b|IBV_WC_RETRY_EXC_ERR)`),
		says(ProtectionError, completion+`(4\b|11\b|IBV_WC_LOC_PROT_ERR|IBV_WC_REM_OP_ERR)`),
		says(TransferFailed, `Got completion `),
		// NCCL logs the same words under INFO for an attempt that it will repeat.
		says(CannotConnect, `NCCL WARN .*ibv_modify_qp failed`),
		says(CannotLock, `Call to ibv_(reg_mr|create_cq|create_qp)\w* failed.*Cannot allocate memory`),
		says(RegistrationError, `Call to ibv_reg_\w+ failed`),
		says(PortError, `NET/IB.*async.*(port error|catastrophic)`),
		says(NoInterface, `no socket interface found`),
		says(PeerUnreachable, `NCCL WARN .*([Cc]onnect (to|returned)|Connection (refused|timed out)|No route to host)`),
		says(NoSharedMemory, `NCCL WARN .*(shared memory segment|/dev/shm|posix_fallocate)`),
		says(FabricNotReady, `system not yet initialized`),
		says(DriverTooOld, `driver version is insufficient`),
		says(DuplicateGPU, `Duplicate GPU detected`),
		says(DuplicateGPU, `Multiple Ranks are using the same GPU`),
		says(OtherWarning, `NCCL WARN `),
	}
})

// eventOf returns the event that a line shows.
func eventOf(line string) (event Event, found bool) {
	if strings.Contains(line, " via NET/") {
		if match := connection.FindStringSubmatch(line); match != nil {
			return networkEvent(match[1], match[2], match[3]), true
		}
	}
	for _, w := range wordings() {
		if start, _ := w.pattern.LiteralPrefix(); strings.Contains(line, start) && w.pattern.MatchString(line) {
			return w.event, true
		}
	}
	return "", false
}
