package gpudirect

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"time"

	"hydra/gpudirect/internal/memory"
	"hydra/gpudirect/internal/transfer"
	"hydra/gpudirect/internal/verbs"
	"hydra/topology"
)

// HelperCommand is the argument with which hydra runs RunHelper.
const HelperCommand = "internal-rdma"

const (
	helpProbe    = "probe"
	helpTransfer = "transfer"
	probeBytes   = 2 << 20
)

// Registration is one try at lending memory to an RDMA device. It shows that the
// memory can be mapped, not that data moves.
type Registration struct {
	// GPU is empty for host memory.
	GPU    string `json:"gpu"`
	Device string `json:"device"`
	// Software devices are never GPUDirect, whatever they register.
	Software bool   `json:"software"`
	Route    string `json:"route"`
	Status   Status `json:"status"`
	Errno    string `json:"errno,omitempty"`
	Cause    string `json:"cause,omitempty"`
	Fix      string `json:"fix,omitempty"`
	// Findings are the doctor's codes that may say more, likeliest first.
	Findings []string `json:"findings,omitempty"`
}

// Probe registers host memory with each device as a control, and then each GPU's
// memory by each route. It runs hydra, at that path, in child processes, since
// drivers crash and hang; each try has the timeout given.
func Probe(ctx context.Context, hydra string, gpus []string, devices []*topology.RDMADevice, timeout time.Duration) []Registration {
	p := prober{hydra, timeout}
	controls := p.try(ctx, "", memory.Host, devices)
	byGPU := make([][]Registration, len(gpus))
	var all sync.WaitGroup
	for i, gpu := range gpus {
		all.Go(func() {
			for _, route := range []string{memory.Peermem, memory.DMABUF} {
				tried := p.try(ctx, gpu, route, devices)
				for n, control := range controls {
					if control.Status != Pass && tried[n].Status != Pass {
						tried[n] = control
						tried[n].GPU, tried[n].Route, tried[n].Status, tried[n].Cause = gpu, route, Skipped, "even host memory fails: "+control.Cause
					}
				}
				byGPU[i] = append(byGPU[i], tried...)
			}
		})
	}
	all.Wait()
	return append(controls, slices.Concat(byGPU...)...)
}

type prober struct {
	hydra   string
	timeout time.Duration
}

// try starts another child for the devices that one which died left untried.
func (p prober) try(ctx context.Context, gpu, route string, devices []*topology.RDMADevice) (tried []Registration) {
	for len(tried) < len(devices) {
		arguments := []string{HelperCommand, helpProbe, route, gpu}
		for _, device := range devices[len(tried):] {
			arguments = append(arguments, device.Name)
		}
		for _, trouble := range p.child(ctx, arguments, len(devices)-len(tried)) {
			device := devices[len(tried)]
			got := Registration{GPU: gpu, Device: device.Name, Software: device.Software, Route: route, Status: Pass}
			if trouble != nil {
				got.Status, got.Errno, got.Cause, got.Fix, got.Findings = Fail, trouble.Errno, trouble.Cause, trouble.Fix, trouble.Findings
			}
			tried = append(tried, got)
		}
	}
	return tried
}

// child returns at least one answer: nil for a registration that worked.
func (p prober) child(ctx context.Context, arguments []string, wanted int) (answers []*memory.Trouble) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lines := make(chan []byte, wanted)
	// A process that is stuck in a driver outlives even SIGKILL, so it is not waited for.
	go func() {
		defer close(lines)
		slog.Debug("probe in a child", "arguments", arguments)
		cmd := exec.CommandContext(ctx, p.hydra, arguments...)
		output, err := cmd.StdoutPipe()
		if err != nil || cmd.Start() != nil {
			return
		}
		for scanner := bufio.NewScanner(output); scanner.Scan() && len(lines) < wanted; {
			lines <- slices.Clone(scanner.Bytes())
		}
		_ = cmd.Wait() // the missing answers tell
	}()
	died := func(cause string) []*memory.Trouble {
		if len(answers) == wanted {
			return answers
		}
		return append(answers, &memory.Trouble{Cause: cause, Fix: "see the end of `dmesg`", Findings: []string{"gpu-reset", "gpu-driver"}})
	}
	for {
		select {
		case line, more := <-lines:
			var answer *memory.Trouble
			if !more {
				return died("the probe crashed in a driver or its library")
			} else if json.Unmarshal(line, &answer) == nil && len(answers) < wanted {
				answers = append(answers, answer)
			}
		case <-time.After(p.timeout):
			return died(fmt.Sprintf("a driver did not answer within %s", p.timeout))
		}
	}
}

// Help is the earlier name of RunHelper.
//
// Deprecated: Use RunHelper.
func Help(ctx context.Context, arguments []string, out io.Writer) error {
	return RunHelper(ctx, arguments, out)
}

// RunHelper is the main function of the helper process, which Probe and the built-in
// engine start. Its arguments and output are theirs alone, and may change.
func RunHelper(ctx context.Context, arguments []string, out io.Writer) error {
	// A CUDA context and errno belong to a thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var job transfer.Job
	switch encoder := json.NewEncoder(out); {
	case len(arguments) > 3 && arguments[0] == helpProbe:
		return register(encoder, arguments[1], arguments[2], arguments[3:])
	case len(arguments) == 2 && arguments[0] == helpTransfer && json.Unmarshal([]byte(arguments[1]), &job) == nil && min(job.MessageBytes, job.Queues, job.Depth) > 0:
		return encoder.Encode(job.Run(ctx))
	}
	return errors.New("this is for hydra's own use; are both ends of one version?")
}

func register(answers *json.Encoder, route, gpu string, devices []string) error {
	buffer, allocationErr := memory.Allocate(route, gpu, probeBytes)
	if allocationErr == nil {
		defer buffer.Close()
	}
	for _, name := range devices {
		var trouble *memory.Trouble
		err := allocationErr
		if err == nil {
			err = registerWith(name, buffer)
		}
		if err != nil {
			trouble = memory.Explain(route, err)
		}
		if err := answers.Encode(trouble); err != nil {
			return err
		}
	}
	return nil
}

func registerWith(name string, buffer *memory.Buffer) error {
	device, err := verbs.Open(name)
	if err != nil {
		return err
	}
	defer device.Close()
	_, err = buffer.Register(device, false)
	return err
}
