"""What can happen to a branch, on any platform: runs, forks, undos, compactions and pushes."""
