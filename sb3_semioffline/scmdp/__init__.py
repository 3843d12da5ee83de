"""SC-MDP, from "Semi-Offline Reinforcement Learning for Portfolio Optimization"."""
