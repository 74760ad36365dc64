package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"hydra/internal/base/problem"
	"hydra/internal/base/sysfs"
	"hydra/internal/change"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/internal/host/capture"
	"hydra/internal/host/software"
)

func newSnapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot FILE",
		Short: "Save all that hydra reads of this host in one file, for --from",
		Long: `Save all that hydra reads of this host in one file, for --from: sysfs and proc
files, and netlink, libvirt and NVML facts. It changes nothing. The file is JSON,
compressed unless FILE ends in .json; - is stdout. Run it as root to include ACS,
ATS and which processes hold a device.`,
		Example: `  sudo hydra snapshot host.snapshot
  sudo hydra snapshot --anonymize report.snapshot
  hydra snapshot --from host.snapshot --anonymize report.snapshot`,
		Args: cobra.ExactArgs(1),
	}
	from := fromFlag(cmd).addHostFlag(cmd)
	cmd.Flag("from").Usage = "take it from a snapshot, a root folder or its tar, not this host; - is stdin"
	anonymize := cmd.Flags().Bool("anonymize", false, "replace host names, serial numbers, MACs, GUIDs and addresses")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkDestination(args[0]); err != nil {
			return err
		}
		snapshot, facts, err := takeSnapshot(cmd, from)
		if err != nil {
			return err
		}
		if *anonymize {
			if err := snapshot.Anonymize(foreignDomains(facts)); err != nil {
				return err
			}
		}
		return saveSnapshot(cmd, snapshot, args[0])
	}
	return cmd
}

func checkDestination(name string) error {
	const fix = "name a file in a folder that exists, such as host.snapshot"
	if info, err := os.Stat(name); name == "" || err == nil && info.IsDir() && name != "-" {
		return problem.Input(fmt.Sprintf("cannot write the snapshot to %q, which is not a file name", name), fix)
	}
	if _, err := os.Stat(filepath.Dir(name)); err != nil {
		return problem.Input(fmt.Sprintf("cannot write %s: %v", name, errors.Unwrap(err)), fix)
	}
	return nil
}

func takeSnapshot(cmd *cobra.Command, from *source) (*capture.Snapshot, host.Facts, error) {
	if from.isLive() {
		if os.Geteuid() != 0 {
			cmd.PrintErrln("Not root: ACS, ATS and the holders of devices will be unknown in this snapshot.")
		}
		return snapshotOfThisHost(cmd.Context())
	}
	opened, err := from.open(cmd)
	if err != nil {
		return nil, host.Facts{}, err
	}
	if opened.Files == nil {
		return nil, host.Facts{}, problem.Input(opened.Format+" has no sysfs files to make a snapshot of",
			"give that file itself to --from, or run `sudo hydra snapshot` on that machine")
	}
	state, err := opened.State()
	if err != nil {
		return nil, host.Facts{}, err
	}
	snapshot, err := capture.Record(opened.Files)
	if err != nil {
		return nil, state.Facts, err
	}
	snapshot.Facts, snapshot.NVML, snapshot.Software = opened.Facts, opened.RecordedNVML(), opened.Installed()
	return snapshot, state.Facts, nil
}

func snapshotOfThisHost(ctx context.Context) (*capture.Snapshot, host.Facts, error) {
	state, err := observeThisHost(ctx, time.Minute)
	if err != nil {
		return nil, host.Facts{}, err
	}
	snapshot, err := capture.Record(sysfs.Dir("/"))
	if err != nil {
		return nil, state.Facts, err
	}
	snapshot.Software = software.ReadLive(state)
	// NVML comes last: it opens the GPUs, and hydra would be listed as holding them.
	snapshot.NVML = askNVML(ctx, state.Topology, 20*time.Second)
	for _, entry := range state.Journal {
		// A persisted lab holds its user data, and a snapshot is made to be passed on.
		if entry.Kind == steps.KindFile {
			delete(entry.Before, "content")
			delete(entry.After, "content")
		}
	}
	snapshot.Facts, err = json.Marshal(state.Facts)
	return snapshot, state.Facts, errors.Join(err, ctx.Err())
}

// foreignDomains leaves out hydra's own, whose names must go on matching their lab file.
func foreignDomains(facts host.Facts) []string {
	var names []string
	if facts.Libvirt != nil {
		for _, domain := range facts.Libvirt.Domains {
			if domain.Label == nil {
				names = append(names, domain.Name)
			}
		}
	}
	// The journal may know of a domain that libvirt no longer has.
	for _, attachment := range change.Owners(facts.Journal, change.AnyAttachOwner) {
		name, _, _ := strings.Cut(attachment, "/")
		if (facts.Libvirt == nil || facts.Libvirt.Domain(name) == nil) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func saveSnapshot(cmd *cobra.Command, snapshot *capture.Snapshot, name string) error {
	var encoded bytes.Buffer
	var err error
	if strings.EqualFold(filepath.Ext(name), ".json") || name == "-" && isTerminalStream(cmd.OutOrStdout()) {
		err = snapshot.Write(&encoded)
	} else {
		packer := gzip.NewWriter(&encoded)
		err = errors.Join(snapshot.Write(packer), packer.Close())
	}
	if err != nil {
		return err
	}
	if name == "-" {
		_, err := cmd.OutOrStdout().Write(encoded.Bytes())
		return err
	}
	if info, statErr := os.Lstat(name); statErr == nil && !info.Mode().IsRegular() {
		// Renaming would replace /dev/stdout or a pipe itself.
		err = os.WriteFile(name, encoded.Bytes(), 0o644)
	} else {
		err = renameio.WriteFile(name, encoded.Bytes(), 0o644)
	}
	if err != nil {
		return problem.New(fmt.Sprintf("cannot write %s: %v", name, err), "choose a folder that you can write to and that has room")
	}
	cmd.PrintErrf("Wrote %s (%d KiB).\n", name, (encoded.Len()+1023)/1024)
	return nil
}
