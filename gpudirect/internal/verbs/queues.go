package verbs

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"hydra/gpudirect/internal/clib"
)

const (
	port = 1
	// mostReads is how many reads every provider allows in flight.
	mostReads = 16
	// mostChained work requests are posted in one call, and only the last reports back.
	mostChained = 16
	mostPolled  = 16
)

// ErrPortDown means that the device's port is not active.
var ErrPortDown = errors.New("the RDMA port is not active")

// Address is what a peer needs in order to connect.
type Address struct {
	LID uint16
	GID [16]byte
	// MTU is the port's, as verbs numbers it.
	MTU    int32
	PSN    uint32
	Queues []uint32
}

// Queues are reliable connections to one peer, which share a completion queue.
type Queues struct {
	Address
	device   *Device
	cq       uintptr
	qps      []uintptr
	gidIndex int
	depth    int
}

func check(call string, status int) error {
	if status != 0 {
		return &Error{call, syscall.Errno(max(status, -status))}
	}
	return nil
}

// NewQueues makes queue pairs that each hold depth requests.
func (d *Device) NewQueues(count, depth, gidIndex int) (_ *Queues, err error) {
	attributes := new(ibvPortAttr)
	if err := check("ibv_query_port", lib.queryPort.Int(d.context, port, uintptr(unsafe.Pointer(attributes)))); err != nil {
		return nil, err
	} else if attributes.State != portActive {
		return nil, ErrPortDown
	}
	q := &Queues{
		Address: Address{LID: attributes.LID, MTU: attributes.ActiveMTU, PSN: rand.Uint32N(1 << 24)},
		device:  d, gidIndex: gidIndex, depth: depth,
	}
	if err := check("ibv_query_gid", lib.queryGID.Int(d.context, port, uintptr(gidIndex), uintptr(unsafe.Pointer(&q.GID)))); err != nil {
		return nil, err
	}
	if q.cq, err = d.own("ibv_create_cq", lib.destroyCQ)(lib.createCQ.Call(d.context, uintptr(count*depth), 0, 0, 0)); err != nil {
		return nil, err
	}
	for range count {
		wanted := &ibvQPInitAttr{
			Type:       typeRC,
			SendCQ:     q.cq,
			RecvCQ:     q.cq,
			MaxSendWR:  uint32(depth),
			MaxRecvWR:  1,
			MaxSendSGE: 1,
			MaxRecvSGE: 1,
		}
		qp, err := d.own("ibv_create_qp", lib.destroyQP)(lib.createQP.Call(d.pd, uintptr(unsafe.Pointer(wanted))))
		if err != nil {
			return nil, err
		}
		q.qps, q.Queues = append(q.qps, qp), append(q.Queues, clib.At[ibvQP](qp).Number)
	}
	return q, nil
}

// Connect connects each queue pair to the peer's, with the smaller of the two ports' MTUs.
// A packet is resent after 4.096 µs × 2^timeout.
func (q *Queues) Connect(peer Address, timeout uint8) error {
	if len(peer.Queues) != len(q.qps) {
		return fmt.Errorf("the peer has %d queue pairs, not %d", len(peer.Queues), len(q.qps))
	}
	for i, qp := range q.qps {
		attributes := &ibvQPAttr{
			Port: port, Access: accessRemoteWrite | accessRemoteRead,
			PathMTU: min(q.MTU, peer.MTU), DestQP: peer.Queues[i], RecvPSN: peer.PSN, MaxDestRdAtomic: mostReads, MinRNRTimer: 12,
			PathPort: port, DestLID: peer.LID, DestGID: peer.GID, GIDIndex: uint8(q.gidIndex), HopLimit: 64,
			SendPSN: q.PSN, Timeout: timeout, Retries: 7, RNRRetries: 7, MaxRdAtomic: mostReads,
			// InfiniBand VFs share their PF's LID, so they need the GID too.
			IsGlobal: 1,
		}
		for _, step := range [][2]int32{{stateInit, maskInit}, {stateRTR, maskToRTR}, {stateRTS, maskToRTS}} {
			attributes.State = step[0]
			if err := check("ibv_modify_qp", lib.modifyQP.Int(qp, uintptr(unsafe.Pointer(attributes)), uintptr(step[1]))); err != nil {
				return err
			}
		}
	}
	return nil
}

// Stream repeats one read or write on each queue pair.
type Stream struct {
	*Queues
	// Chained is how many messages Post sends, and each completion stands for.
	Chained          int
	postSend, pollCQ clib.Function
	chains           []chain
	scratch          *scratch
	// arguments is reused, so that a call allocates nothing.
	arguments []uintptr
}

type chain struct {
	element  ibvSGE
	requests [mostChained]ibvSendWR
}

type scratch struct {
	completions [mostPolled]ibvWC
	bad         uintptr
}

// offHeap allocates values outside Go's heap, until the device is closed. C can then follow the pointers between them.
func offHeap[T any](d *Device, count int) ([]T, error) {
	var one T
	memory, err := unix.Mmap(-1, 0, count*int(unsafe.Sizeof(one)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	d.cleanups = append(d.cleanups, func() { _ = unix.Munmap(memory) })
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), count), nil
}

// NewStream prepares reads or writes between two regions. The nth queue pair moves the nth message of each.
func (q *Queues) NewStream(read bool, local, remote Region, messageBytes int) (*Stream, error) {
	context := clib.At[ibvContext](q.device.context)
	chains, chainErr := offHeap[chain](q.device, len(q.qps))
	scratches, err := offHeap[scratch](q.device, 1)
	if err = errors.Join(err, chainErr); err != nil {
		return nil, err
	}
	s := &Stream{
		Queues:    q,
		Chained:   max(1, min(mostChained, q.depth/4)),
		postSend:  clib.Function(context.PostSend),
		pollCQ:    clib.Function(context.PollCQ),
		chains:    chains,
		scratch:   &scratches[0],
		arguments: make([]uintptr, 3),
	}
	opcode := int32(opcodeWrite)
	if read {
		opcode = opcodeRead
	}
	for queue := range chains {
		c, offset := &chains[queue], uint64(queue*messageBytes)
		c.element = ibvSGE{Address: local.Address + offset, Length: uint32(messageBytes), LKey: local.LKey}
		for i := range s.Chained {
			c.requests[i] = ibvSendWR{
				ID:            uint64(queue),
				List:          uintptr(unsafe.Pointer(&c.element)),
				ListLength:    1,
				Opcode:        opcode,
				RemoteAddress: remote.Address + offset,
				RKey:          remote.RKey,
			}
			if i > 0 {
				c.requests[i-1].Next = uintptr(unsafe.Pointer(&c.requests[i]))
			}
		}
		c.requests[s.Chained-1].Flags = sendSignaled
	}
	return s, nil
}

// Room is how many times each queue pair can be posted to before a completion.
func (s *Stream) Room() int { return s.depth / s.Chained }

// Post sends a chain of messages on a queue pair.
func (s *Stream) Post(queue int) error {
	s.arguments[0] = s.qps[queue]
	s.arguments[1] = uintptr(unsafe.Pointer(&s.chains[queue].requests[0]))
	s.arguments[2] = uintptr(unsafe.Pointer(&s.scratch.bad))
	return check("ibv_post_send", s.postSend.Int(s.arguments...))
}

// Poll appends the queue pair of each chain that has completed.
func (s *Stream) Poll(queues []int) ([]int, error) {
	s.arguments[0], s.arguments[1], s.arguments[2] = s.cq, mostPolled, uintptr(unsafe.Pointer(&s.scratch.completions))
	count := s.pollCQ.Int(s.arguments...)
	if count < 0 {
		return queues, check("ibv_poll_cq", count)
	}
	for i := range s.scratch.completions[:count] {
		completion := &s.scratch.completions[i]
		if completion.Status != 0 {
			name, _ := lib.statusName.Call(uintptr(completion.Status))
			return queues, &CompletionError{int(completion.Status), cString(name), completion.VendorError}
		}
		queues = append(queues, int(completion.ID))
	}
	return queues, nil
}

// CompletionError is a transfer that failed.
type CompletionError struct {
	Status int
	Name   string
	Vendor uint32
}

func (e *CompletionError) Error() string {
	return fmt.Sprintf("a transfer ended with %q (status %d, vendor error %#x)", e.Name, e.Status, e.Vendor)
}

// Unanswered says that the peer did not acknowledge a packet in time.
func (e *CompletionError) Unanswered() bool { return e.Status == statusNoAnswers }

// Refused says that one endpoint's NIC could not reach the memory.
func (e *CompletionError) Refused() bool {
	return e.Status == statusLocalProtection || e.Status == statusRemoteAccess || e.Status == statusRemoteOp
}
