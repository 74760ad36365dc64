package main

import (
	"encoding/json"
	"errors"

	"github.com/spf13/cobra"

	"hydra/internal/capture"
	"hydra/internal/host"
	"hydra/internal/problem"
	"hydra/internal/sysfs"
	"hydra/topology"
)

// source is the --from flag: a capture, or this machine when it is not given.
type source struct{ path string }

func fromFlag(cmd *cobra.Command) *source {
	from := &source{}
	cmd.Flags().Var(from, "from", "read a capture, not this host: a snapshot, a root folder or its tar,\n"+
		"hwloc XML, NCCL topology XML or lspci -vvv output; - is stdin")
	return from
}

func (s *source) String() string { return s.path }
func (s *source) Type() string   { return "SRC" }

// Set refuses "", which an unset shell variable would turn into this host.
func (s *source) Set(path string) error {
	if path == "" {
		return errors.New("name a file or folder, or - for standard input")
	}
	s.path = path
	return nil
}

func (s *source) isLive() bool { return s.path == "" }

func (s *source) open(cmd *cobra.Command) (*capture.Capture, error) {
	if s.path == "-" && isTerminalStream(cmd.InOrStdin()) {
		cmd.PrintErrln("Paste the text, then press Ctrl-D.")
	}
	return capture.Open(s.path, cmd.InOrStdin())
}

func (s *source) topology(cmd *cobra.Command) (*topology.Host, error) {
	if s.isLive() {
		hardware, err := topology.Read(sysfs.Dir("/"))
		if err != nil {
			return nil, problem.New("cannot read this host: "+err.Error(), "run hydra on Linux with /sys mounted, or give it a capture with --from")
		}
		return hardware, nil
	}
	opened, err := s.open(cmd)
	if err != nil {
		return nil, err
	}
	return opened.Topology, nil
}

// factsOf returns a snapshot's facts. In any other capture, each is unknown.
func factsOf(opened *capture.Capture) (host.Facts, error) {
	facts := host.Facts{Unknown: map[string]string{}}
	if opened.Facts == nil {
		for _, fact := range []string{"memory_available", "network", "libvirt", "holders", "journal"} {
			facts.Unknown[fact] = "not recorded in the capture"
		}
		return facts, nil
	}
	if err := json.Unmarshal(opened.Facts, &facts); err != nil {
		return facts, problem.Input("the snapshot's facts are damaged: "+err.Error(), "run `sudo hydra snapshot` on that machine again")
	}
	return facts, nil
}
