"""DiffNet Gaussian diffusion, as in so-vits-svc, DDSP-SVC and Diffusion-SVC."""
