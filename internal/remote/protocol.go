package remote

import (
	"encoding/json"
	"errors"
	"io"
	"sync"

	"hydra/internal/base/problem"
)

// AgentCommand is the hidden command that makes hydra answer the calls of another hydra.
const AgentCommand = "internal-agent"

const protocolVersion = 1

// frame is one line of JSON, in either direction. A call is a frame with an Op,
// perhaps one with Cancel, any number of events, and one that is Done.
type frame struct {
	Version int             `json:"version"`
	ID      int             `json:"id"`
	Op      string          `json:"op,omitempty"`
	Cancel  bool            `json:"cancel,omitempty"`
	Done    bool            `json:"done,omitempty"`
	Body    json.RawMessage `json:"body,omitempty"`
	Failure *failure        `json:"failure,omitempty"`
}

// failure is an error as a frame carries it.
type failure struct {
	Cause string `json:"cause"`
	Fix   string `json:"fix,omitempty"`
	Input bool   `json:"input,omitempty"`
}

func failureOf(err error) *failure {
	f := &failure{Cause: err.Error(), Input: problem.IsInput(err)}
	if p, ok := errors.AsType[*problem.Problem](err); ok && p.Error() == err.Error() {
		f.Cause, f.Fix = p.Cause, p.Fix
	}
	return f
}

func (f *failure) err() error {
	if f.Input {
		return problem.Input(f.Cause, f.Fix)
	}
	return problem.New(f.Cause, f.Fix)
}

// sender writes frames. It is safe for concurrent use.
type sender struct {
	mu  sync.Mutex
	out io.Writer
}

func (s *sender) send(f frame, body any) (err error) {
	f.Version = protocolVersion
	if body != nil {
		if f.Body, err = json.Marshal(body); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return json.NewEncoder(s.out).Encode(f)
}
