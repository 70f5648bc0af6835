"""From a DataFrame to a plotted forecast fan. Run it in a folder with the tutorial's `ecg.csv`."""

import matplotlib.pyplot as plt
import pandas as pd
import sbfm
import sbfm_train

frame = pd.read_csv("ecg.csv", index_col="time (s)")
earlier, later = frame.iloc[:-1000], frame.iloc[-1000:]

fitted = sbfm_train.fit(earlier, horizon=16, overwrite=True)
forecast = sbfm.forecast(fitted.bundle, later, particles=200, warm_up=fitted.report["warm_up"])
print(f"energy score {forecast.scores['energy']:.3f}")
print(f"persistence  {forecast.report['baselines']['persistence']['energy']:.3f}")

# A row for each episode, tick and lead, and a column for each statistic.
fans = forecast.to_frame(quantiles=[0.05, 0.25, 0.75, 0.95])["ecg"]
figure, axes = plt.subplots(figsize=(8, 3), layout="constrained")
axes.plot(later.iloc[100:360], color="black", linewidth=1)
for tick in range(120, 340, 20):
    fan = fans.loc[0].loc[tick]
    times = later.index[tick + fan.index]
    axes.fill_between(times, fan["q05"], fan["q95"], color="C0", alpha=0.25, linewidth=0)
    axes.fill_between(times, fan["q25"], fan["q75"], color="C0", alpha=0.5, linewidth=0)
axes.legend(["measured", "90 % of particles", "50 % of particles"])
axes.set(xlabel="time (s)", ylabel="ecg (mV)")
figure.savefig("fan.png")
