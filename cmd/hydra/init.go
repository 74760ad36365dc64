package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"hydra/internal/base/problem"
	"hydra/labs"
)

func newInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "init [FILE]",
		Short:   "Write a commented lab file that fits this host",
		Long:    "Write a commented lab file that fits this host, to a new FILE or to standard output.",
		Example: "  sudo hydra init > lab.yaml\n  hydra init lab.yaml --from host.snapshot\n  hydra init --schema lab.schema.json",
		Args:    cobra.MaximumNArgs(1),
	}
	from := fromFlag(cmd)
	schema := cmd.Flags().Bool("schema", false, "write the JSON Schema of lab files instead, for editors")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		text := labs.JSONSchema()
		switch {
		case *schema:
		case from.isLive():
			text, err = labs.Draft(cmd.Context())
		default:
			text, err = labs.DraftFrom(from.path, from.stdin(cmd))
		}
		if err != nil {
			return err
		}
		if len(args) == 0 || args[0] == "-" {
			_, err = fmt.Fprint(cmd.OutOrStdout(), text)
			return err
		}
		return writeNewFile(args[0], text)
	}
	return cmd
}

func writeNewFile(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return problem.Input(path+" exists already", "name another file, or remove that one")
	} else if err != nil {
		return problem.Input(err.Error(), "name a file in a folder that you can write to")
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err != nil {
		os.Remove(path)
	}
	return err
}
