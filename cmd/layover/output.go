package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

// checkOutputFile refuses to replace a file without --force, and anything else at all.
func checkOutputFile(path string, force bool) error {
	info, err := os.Stat(path)
	switch {
	case err == nil && !info.Mode().IsRegular():
		return usagef("%s is not a plain file; name one, or pass - and redirect standard output", path)
	case err == nil && !force:
		return fmt.Errorf("%s exists, and may be the only copy of earlier messages; choose another name, or pass --force", path)
	}
	return nil
}

// writeOutputFile makes a file that only its owner can read. The file gets its name only when it is complete and synced,
// so that a USB stick can be removed as soon as the command ends.
func writeOutputFile(path string, write func(io.Writer) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync() // not every file system can
		dir.Close()
	}
	return nil
}

// untilInterrupted lets a command remove its partial files at the first interrupt. A second one ends it at once.
func untilInterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
