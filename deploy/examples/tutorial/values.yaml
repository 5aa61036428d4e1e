image: busybox:1.37
