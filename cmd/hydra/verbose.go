package main

import (
	"log/slog"
	"strconv"

	"github.com/spf13/cobra"
)

// verboseFlag adds --verbose, which turns on the debug log. The flag acts as it is parsed, because cobra
// would skip a hook on the root for a command that has its own.
func verboseFlag(root *cobra.Command) {
	root.PersistentFlags().BoolFuncP("verbose", "v", "log each call and change to stderr", func(text string) error {
		on, err := strconv.ParseBool(text)
		if on {
			slog.SetDefault(slog.New(slog.NewTextHandler(root.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelDebug})))
			build := thisBuild()
			slog.Debug("hydra", "version", build.Version, "commit", build.Commit, "nvml", build.NVML)
		}
		return err
	})
}
