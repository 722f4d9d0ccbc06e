"""The networks and objectives that the diffusion and rectified-flow families choose from."""
