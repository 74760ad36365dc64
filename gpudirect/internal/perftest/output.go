// Package perftest reads the output of linux-rdma's perftest programs.
package perftest

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"hydra/gpudirect/internal/memory"
)

// Row is the average bandwidth, or the typical latency, at one message size.
type Row struct {
	Bytes        int
	Gbps         float64
	Microseconds float64
}

// IsBlank says whether the row lacks a figure. perftest measures the CPU's clock for each row,
// and prints a bandwidth of zero if that fails.
func (r Row) IsBlank() bool { return r.Gbps == 0 && r.Microseconds == 0 }

// isPlausible is false for what only a garbled line can give, such as an infinite rate.
func (r Row) isPlausible() bool {
	return r.Bytes > 0 && r.Gbps >= 0 && !math.IsInf(r.Gbps, 0) && r.Microseconds >= 0
}

// gbpsPerMiB converts both MiB/sec and MB/sec, since perftest's MB is also 2^20 bytes
// (format_factor in its src/perftest_parameters.c).
const gbpsPerMiB = 8 * (1 << 20) / 1e9

// Read returns the rows of a test's text or JSON, or why it failed.
func Read(output string, exitCode int) ([]Row, error) {
	if err := diagnose(output, exitCode); err != nil {
		return nil, err
	}
	if row, ok := readJSON(output); ok && row.isPlausible() {
		return []Row{row}, nil
	}
	var rows []Row
	var read func(fields []float64) Row
	bandwidth := func(toGbps float64) func([]float64) Row {
		return func(fields []float64) Row { return Row{Gbps: rounded(fields[3] * toGbps)} }
	}
	for line := range strings.Lines(output) {
		switch fields := numbersIn(line); {
		case strings.Contains(line, "BW average[Gb/sec]"):
			read = bandwidth(1)
		case strings.Contains(line, "BW average[MB/sec]"), strings.Contains(line, "BW average[MiB/sec]"):
			read = bandwidth(gbpsPerMiB)
		case strings.Contains(line, "t_typical[usec]"):
			read = func(fields []float64) Row { return Row{Microseconds: fields[min(4, len(fields)-1)]} }
		case strings.Contains(line, "t_avg[usec]"): // a timed run has only that
			read = func(fields []float64) Row { return Row{Microseconds: fields[2]} }
		case read != nil && len(fields) >= 4:
			row := read(fields)
			row.Bytes = int(fields[0])
			if row.isPlausible() {
				rows = append(rows, row)
			}
		}
	}
	return rows, nil
}

func rounded(gbps float64) float64 { return math.Round(gbps*1e6) / 1e6 }

// numbersIn returns the numbers on a line, or nil if the line holds anything else.
func numbersIn(line string) (numbers []float64) {
	for _, field := range strings.Fields(line) {
		number, err := strconv.ParseFloat(field, 64)
		if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
			return nil
		}
		numbers = append(numbers, number)
	}
	return numbers
}

// readJSON reads perftest's JSON output. It computes the bandwidth from the message rate,
// because the file names no unit for its own figure.
func readJSON(output string) (Row, bool) {
	var file struct {
		Results struct{ MsgSize, MsgRate float64 }
	}
	if json.Unmarshal([]byte(output), &file) != nil || file.Results.MsgSize == 0 {
		return Row{}, false
	}
	return Row{Bytes: int(file.Results.MsgSize), Gbps: rounded(file.Results.MsgSize * file.Results.MsgRate * 8 / 1e3)}, true
}

// RouteIn returns the route that a run's output shows. An integrated GPU's memory counts as host memory.
func RouteIn(output string) memory.Route {
	switch {
	case !strings.Contains(output, "allocated GPU buffer") || strings.Contains(output, "CUDA device integrated: 1"):
		return memory.Host
	case strings.Contains(output, "using DMA-BUF") || strings.Contains(output, "ibv_reg_dmabuf_mr"):
		return memory.DMABUF
	}
	return memory.Peermem
}
