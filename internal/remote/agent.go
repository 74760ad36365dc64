package remote

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"hydra/internal/base/problem"
	"hydra/internal/base/supervise"
)

// Agent is hydra running on another host, for as long as one command lasts.
type Agent struct {
	requests *sender
	input    io.Closer
	// ended is closed when the agent has ended, and lost then says why.
	ended chan struct{}
	lost  error

	mu    sync.Mutex
	calls []*call
}

type call struct {
	onEvent func(json.RawMessage)
	done    chan frame
}

// Start runs hydra as an agent on the surveyed host. It copies the program there first if the host lacks it.
func (s *Survey) Start(ctx context.Context) (*Agent, error) {
	program := s.program.copyPath()
	if s.host.isLocal() {
		program = s.program.path
	} else if s.LacksProgram() {
		if err := s.install(ctx); err != nil {
			return nil, err
		}
	}
	return s.host.StartAgent(ctx, append(s.sudo, program)...)
}

// StartAgent runs a hydra that is already on the host as an agent. The command is its path,
// after sudo if it is to run as root and not as the user that ssh logs in.
func (h *Host) StartAgent(ctx context.Context, command ...string) (*Agent, error) {
	// The agent outlives ctx, so that it can report how it undid its changes.
	cmd := h.command(context.WithoutCancel(ctx), append(command, AgentCommand)...)
	var stderr bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	input, inErr := cmd.StdinPipe()
	output, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	agent := &Agent{requests: &sender{out: input}, input: input, ended: make(chan struct{})}
	go func() {
		defer close(agent.ended)
		started := agent.listen(bufio.NewReader(output))
		input.Close()
		_ = cmd.Wait() // its stderr says more than its exit status
		agent.lost = whyLost(started, lastWords(stderr.String()))
	}()
	return agent, nil
}

// whyLost returns the error for calls to an agent that has ended, given the end of its stderr.
func whyLost(started bool, stderr string) error {
	if !started {
		const fix = "use a packaged hydra, or one built with CGO_ENABLED=0, which runs on older systems"
		return problem.New("hydra did not start there: "+stderr, fix)
	}
	cause := strings.TrimSuffix("the connection was lost: "+stderr, ": ")
	return problem.New(cause, "run the same command again once the host can be reached")
}

// listen delivers the agent's frames until its output ends, and says whether the agent ever started.
// It skips what a login script prints before that.
func (a *Agent) listen(output *bufio.Reader) (started bool) {
	for !started {
		line, err := output.ReadString('\n')
		if err != nil {
			return false
		}
		started = line == supervise.Started+"\n"
	}
	for decoder := json.NewDecoder(output); ; {
		var f frame
		if decoder.Decode(&f) != nil {
			return true
		}
		a.deliver(f)
	}
}

// deliver passes a frame to the call that it answers.
func (a *Agent) deliver(f frame) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case f.ID < 0 || f.ID >= len(a.calls) || a.calls[f.ID] == nil:
	case f.Done:
		a.calls[f.ID].done <- f
		a.calls[f.ID] = nil
	case a.calls[f.ID].onEvent != nil:
		a.calls[f.ID].onEvent(f.Body)
	}
}

// Call makes one call of the agent, and decodes the answer into reply. onEvent, if set, gets the call's
// events. If ctx ends, the call is cancelled on the host, and Call still waits for its answer.
func (a *Agent) Call(ctx context.Context, op string, request, reply any, onEvent func(json.RawMessage)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c := &call{onEvent: onEvent, done: make(chan frame, 1)}
	a.mu.Lock()
	id := len(a.calls)
	a.calls = append(a.calls, c)
	a.mu.Unlock()
	slog.DebugContext(ctx, "call", "op", op, "id", id)
	if a.requests.send(frame{ID: id, Op: op}, request) != nil {
		a.input.Close()
	}
	defer context.AfterFunc(ctx, func() { _ = a.requests.send(frame{ID: id, Cancel: true}, nil) })()
	var f frame
	select {
	case f = <-c.done:
	case <-a.ended:
		if len(c.done) == 0 {
			return a.lost
		}
		f = <-c.done
	}
	if f.Failure != nil {
		return f.Failure.err()
	}
	return json.Unmarshal(f.Body, reply)
}

// OpSnapshot names the call that takes a snapshot. It has no request, and its reply is the file's bytes.
const OpSnapshot = "snapshot"

// Snapshot returns a snapshot of the agent's host, as `hydra snapshot` writes it.
func (a *Agent) Snapshot(ctx context.Context) ([]byte, error) {
	var snapshot []byte
	err := a.Call(ctx, OpSnapshot, struct{}{}, &snapshot, nil)
	if err == nil || !strings.Contains(err.Error(), unknownCall) {
		return snapshot, err
	}
	// A peer of `hydra bench` runs its own hydra, and the first release has only the command.
	var stderr bytes.Buffer
	snapshot, exitCode, err := a.Hydra(ctx, &stderr, "snapshot", "-")
	if err == nil && exitCode != 0 {
		err = errors.New(lastWords(stderr.String()))
	}
	return snapshot, err
}

// Close ends the agent, and waits up to five seconds for it to exit.
func (a *Agent) Close() {
	a.input.Close()
	select {
	case <-a.ended:
	case <-time.After(5 * time.Second):
	}
}
