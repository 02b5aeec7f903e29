package broker

import (
	"fmt"
	"os"
	"path/filepath"

	"layover/mqtt/wire"
)

const spoolPattern = "packet-*"

// clearSpool removes what a crash left in the spool directory. None of it was acknowledged.
func clearSpool(dir string) {
	entries, _ := os.ReadDir(dir) // it is made when it is first needed
	for _, entry := range entries {
		if spooled, _ := filepath.Match(spoolPattern, entry.Name()); spooled {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // one that stays only takes room
		}
	}
}

// startSpool creates a spool file and writes the start of a packet to it. The file is unlinked at once, where the system
// allows that.
func (b *Broker) startSpool(start []byte) (*os.File, error) {
	if err := os.MkdirAll(b.spoolDir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(b.spoolDir, spoolPattern)
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name())
	if _, err := file.Write(start); err != nil {
		endSpool(file)
		return nil, err
	}
	return file, nil
}

func endSpool(file *os.File) {
	file.Close()
	_ = os.Remove(file.Name()) // Windows removes no open file
}

// finishSpool reads the rest of a body into its file, at the sender's own pace, and then loads the whole.
func (c *conn) finishSpool(file *os.File, have, length int) ([]byte, error) {
	defer endSpool(file)
	c.broker.inbound.movedToSpool(c)
	for buffer := make([]byte, maxReadBuffer); have < length; {
		n, err := c.read(buffer[:min(len(buffer), length-have)])
		if err != nil {
			return nil, fmt.Errorf("in the middle of a packet: %w", err)
		}
		if _, err := file.Write(buffer[:n]); err != nil {
			return nil, spoolFailed(err)
		}
		have += n
	}
	c.broker.inbound.awaitLoad(c)
	body := make([]byte, length)
	if _, err := file.ReadAt(body, 0); err != nil {
		return nil, spoolFailed(err)
	}
	return body, nil
}

func spoolFailed(err error) error {
	return fmt.Errorf("%w: %w", wire.Errorf(wire.ServerBusy, "a large packet could not be kept on disk"), err)
}
