package auth

import (
	"io/fs"
	"os"
)

// Windows can neither lock nor sync a directory, and a new file takes its directory's access list.

func lockDir(*os.File) error                { return nil }
func syncDir(*os.File) error                { return nil }
func copyOwner(*os.File, fs.FileInfo) error { return nil }
